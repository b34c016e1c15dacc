"""The ways in which people write a channel's class."""

from dataclasses import dataclass

import pytest

from gofer.channels import Channel
from gofer.errors import UsageError
from tests.channels.test_host import Wire, echo, from_settings, hosting


class Named(Wire):
    @property
    def name(self):
        return "Pager"


class WithoutSuper(Wire):
    def __init__(self, users):
        self.users, self.sent, self.handler = users, [], None


class Passing(Wire):
    def __init__(self, **options):
        super().__init__(**options)


@dataclass(frozen=True)
class Frozen(Channel):
    name: str
    start = send = None


@pytest.mark.parametrize("wire", [Named(), WithoutSuper(["ann"])], ids=type)
async def test_a_name_as_a_property_and_a_constructor_of_ones_own_work(wire):
    async with hosting(echo, wire=wire) as (host, _):
        assert await wire.ask("hi") == "hi"
        [name] = host.channels
        assert f"`{name}:c`" in await wire.ask("/status")


def test_the_settings_reach_a_constructor_of_ones_own():
    channels = from_settings(
        pager={"type": f"{__name__}:Named"},
        plain={"type": f"{__name__}:WithoutSuper", "users": ["bob"]},
        passing={"type": f"{__name__}:Passing", "greeting": "Hi"},
    ).channels
    assert (channels["plain"].users, channels["passing"].greeting) == (["bob"], "Hi")


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ({"type": f"{__name__}:Named"}, "Named.name is read-only.*'Pager'"),
        ({"type": f"{__name__}:WithoutSuper"}, '"users" is missing'),
        ({"type": f"{__name__}:Frozen", "users": ["a"]}, "Frozen.users is read-only"),
    ],
)
def test_a_class_is_told_what_it_lacks(table, problem):
    with pytest.raises(UsageError, match=rf"\[channels.mine\].*{problem}"):
        from_settings(mine=table)


async def test_a_built_in_channels_subclass_is_told_to_call_its_constructor(platform):
    kind = type(from_settings(**{platform.name: platform.settings}).channels[platform.name])

    class Mine(kind):
        def __init__(self):
            pass

    with pytest.raises(UsageError, match=r"call super\(\).__init__\(\)"):
        await Mine().open()
