"""What the API takes and gives. The OpenAPI document is made from these classes."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gofer import Pending, Usage
from gofer.extensions._grants import Grant
from gofer.messages import Citation
from gofer.stores import SessionInfo

Position = Annotated[int, Meta(ge=0, le=2**31 - 1, description="A position in the log.")]
Short = Annotated[str, Meta(min_length=1, max_length=512, pattern=r"^[^\x00-\x1f]*$")]
Rule = Annotated[str, Meta(min_length=1, max_length=100_000)]
Wait = Annotated[bool, Meta(description="Respond only when the run has ended or waits.")]
By = Annotated[Short | None, Meta(description="Who acts. A signed-in user overrides it.")]
StepKind = Literal[
    "model", "tool", "wait", "spent", "step", "timer", "signal", "handoff", "message"
]


class _Input(Struct, forbid_unknown_fields=True):
    pass


class Page(_Input):
    limit: Annotated[int, Meta(ge=1, le=500)] = 50
    offset: Annotated[int, Meta(ge=0, le=2**31 - 1)] = 0


class Filter(Page):
    search: Annotated[str, Meta(max_length=512, description="Words that were said.")] = ""
    status: Literal["", "new", "running", "waiting", "done", "limit", "cancelled", "failed"] = ""
    agent: Annotated[str, Meta(max_length=512)] = ""
    parent: Annotated[str, Meta(max_length=512, description="List its sub-agents.")] = ""
    user: Annotated[str, Meta(max_length=512, description="Only this user's.")] = ""
    meta: Annotated[dict[str, str], Meta(description="Only those with this label.")] = {}


class InboxPage(Page):
    agent: Annotated[str, Meta(max_length=512)] = ""
    user: Annotated[str, Meta(max_length=512, description="Only this user's.")] = ""
    meta: Annotated[dict[str, str], Meta(description="Only those with this label.")] = {}
    cursor: Annotated[str, Meta(max_length=512, description="From a Link header.")] = ""


class Search(Page):
    search: Annotated[str, Meta(max_length=512, description="Words that were said.")] = ""


class Period(_Input):
    days: Annotated[int, Meta(ge=1, le=366, description="Today and the days before, in UTC.")] = 30


class After(_Input):
    after: Position = 0


class NewSession(_Input):
    agent: Short
    meta: Annotated[dict[str, Any], Meta(description="Your own labels, such as a tenant.")] = {}


class Attachment(_Input):
    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"]
    data: Annotated[bytes, Meta(min_length=1)]
    name: Annotated[str, Meta(max_length=255)] = ""


class NewMessage(_Input):
    text: str = ""
    media: Annotated[list[Attachment], Meta(max_length=20)] = []
    key: Annotated[Short | None, Meta(description="Or the Idempotency-Key header.")] = None
    wait: Wait = False
    by: By = None


class Answer(_Input):
    id: Annotated[Short, Meta(description="The pending call's id.")]
    action: Literal["approve", "reject", "answer"]
    text: Annotated[str, Meta(description="The answer, or the reason for rejecting.")] = ""
    arguments: Annotated[dict[str, Any] | None, Meta(description="Approve these instead.")] = None
    always: Annotated[bool | Rule, Meta(description="One of its grants, or true.")] = False
    wait: Wait = False
    by: By = None


class Cancel(_Input):
    by: By = None


class Revoke(_Input):
    rule: Annotated[Rule, Meta(description="The rule of one of the session's grants.")]
    by: By = None


class Signal(_Input):
    name: Annotated[Short, Meta(description="What context.wait waits for.")]
    value: Any = None
    key: Annotated[Short | None, Meta(description="Or the Idempotency-Key header.")] = None
    wait: Wait = False
    by: By = None


class Resume(_Input):
    regenerate: Annotated[bool, Meta(description="Drop the last answer and ask again.")] = False
    wait: Wait = False


class Fork(_Input):
    at: Annotated[int, Meta(ge=1, description="The last event to keep.")] | None = None


class Markdown(_Input):
    texts: Annotated[list[str], Meta(max_length=20)]


class Parsed(Struct):
    """A text's blocks as trees, and the line at which each begins."""

    blocks: list[Any]
    lines: list[int]


class Health(Struct):
    status: Literal["ok"]


class Me(Struct):
    user: Annotated[str | None, Meta(description="Null for the token's holder.")]
    max_body: Annotated[int, Meta(description="The most bytes that a request may have.")]


class AgentInfo(Struct):
    name: str
    description: str = ""
    error: Annotated[str | None, Meta(description="Why it cannot be loaded.")] = None


class SessionState(SessionInfo):
    """A session now. `text`, `output` and `reason` are those of its last run, once at rest."""

    writable: Annotated[bool, Meta(description="Whether this server may run it.")] = False
    may_write: Annotated[bool, Meta(description="Whether you may change it.")] = False
    may_answer: Annotated[bool, Meta(description="Whether you may answer its calls.")] = False
    command: Annotated[str, Meta(description="Goes on with it in a terminal, if not here.")] = ""
    pending: list[Pending] = []
    outdated: Annotated[list[str], Meta(description="Pending calls whose file has changed.")] = []
    grants: Annotated[list[Grant], Meta(description="What Always has allowed.")] = []
    grant_descriptions: Annotated[dict[str, str], Meta(description="Of the rules on offer.")] = {}
    text: str = ""
    output: Any = None
    reason: str = ""
    error: Annotated[str, Meta(description="For a failure, the class of its error.")] = ""
    until: Annotated[float | None, Meta(description="When it goes on by itself.")] = None
    signals: Annotated[dict[str, Any], Meta(description="Those awaited, with their schemas.")] = {}


class Match(SessionInfo):
    match: Annotated[int, Meta(description="The position of the best match, or 0.")] = 0
    snippet: str = ""


class Receipt(Struct):
    accepted: Annotated[bool, Meta(description="False if it had been done already.")]
    session: SessionState


class Step(Struct):
    """A row of a timeline: a call, a wait for a person, a workflow's step, or other news."""

    kind: StepKind
    name: str
    seq: Position
    start: float
    duration: float | None = None
    outcome: str = ""
    input: Any = None
    output: str = ""
    usage: Usage | None = None
    cost: float | None = None
    subagents: list["Timeline"] = []
    steps: list["Step"] = []
    background: bool = False
    citations: list[Citation] = []


class RunSummary(Struct):
    """Its usage and cost, in US dollars, include sub-agents. An unknown price gives null."""

    prompt: str
    start: float
    duration: float = 0.0
    status: str = "running"
    usage: Usage = Usage()
    cost: float | None = 0.0
    steps: list[Step] = []


class Timeline(Struct):
    session: str
    agent: str
    runs: list[RunSummary]


class ErrorDetail(Struct):
    message: str
    type: str


class Error(Struct):
    error: ErrorDetail
