"""What a sandbox is to open, hide and protect for one command."""

from dataclasses import dataclass, field

from gofer._sandbox.paths import is_within

_MAX_COVERED = 300  # bubblewrap's start grows with the square of its mounts


@dataclass
class Plan:
    """Absolute paths. `hidden` and `protected` beat the others."""

    workspace: str
    network: bool
    scratch: str  # a folder that lasts as long as the command
    temporary: str  # what stands for /tmp
    only_looks: bool  # the command changes nothing, not even in that folder
    shared: str  # where the broker keeps what commands have in common
    environment: dict[str, str]
    readable: list[str] = field(default_factory=list)
    writable: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    protected: list[str] = field(default_factory=list)
    reserved: list[str] = field(default_factory=list)  # protected from a job, there or not
    pinned_by_jobs: list[str] = field(default_factory=list)  # folders that it must not move
    roots: list[str] = field(default_factory=list)  # the folders in which a name makes a secret
    opened: list[str] = field(default_factory=list)  # secret paths that were asked for by name
    # The work tree around the workspace, the paths in it that a command sees, and all the others.
    around: str = ""
    tracked: list[str] = field(default_factory=list)
    untracked: list[str] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)  # settings files that lost a credential
    furnished: dict[str, bytes] = field(default_factory=dict)  # the files put in its home
    enter: list[str] = field(default_factory=list)  # the words that join the session's loopback
    # Hidden files that Landlock could close only along with all that the command makes beside them.
    left_to_broker: list[str] = field(default_factory=list)
    lasts: bool = False  # it runs on while other commands start

    @property
    def home(self) -> str:
        return f"{self.scratch}/home"

    @property
    def covered(self) -> list[str]:
        """The untracked paths that mounts or rules close. Too many are left to the broker."""
        return self.untracked if len(self.untracked) <= _MAX_COVERED else []

    @property
    def is_brokered(self) -> bool:
        """Whether the broker judges each call that reads, changes or removes a file."""
        return self.lasts or len(self.untracked) > _MAX_COVERED

    @property
    def judges_opens(self) -> bool:
        """Whether it judges at least each call that opens one."""
        return self.is_brokered or bool(self.left_to_broker)

    def can_write(self, path: str) -> bool:
        return any(is_within(path, folder) for folder in self.writable)
