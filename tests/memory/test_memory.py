import asyncio
import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gofer import Agent, Compactor, Model, Session, configure, run_sync
from gofer.errors import StoreError, Unreachable, UsageError
from gofer.events import ToolEnded
from gofer.memory import Memory
from gofer.stores import MemoryStore, open_store
from gofer.testing import ScriptedModel, call
from tests.support import needs, stores
from tests.support.command import gofer

FACTS = "My dog is called Rex.", "Taxes are due in April.", "I am allergic to peanuts."


async def found(memory, query, limit=5):
    return [note.text for note in await memory.recall(query, limit)]


@pytest.mark.parametrize("kind", stores.KINDS)
async def test_each_user_remembers_recalls_and_forgets_apart(kind):
    store = open_store(stores.new(kind))
    ann, *others = (Memory(store, user) for user in ("ann", "Ann", "null", "", None))
    dog, *_ = await ann.remember(*FACTS)
    assert await ann.remember("my DOG is  called Rex.") == [dog]
    assert await found(ann, "What are my dogs called?") == [dog.text]
    for other in others:
        assert await found(other, "dog") == [] and await other.forget(dog.id) == 0
    assert await ann.forget(dog.id, "unknown") == 1
    assert await found(ann, "dog") == [] and len(await ann.latest()) == 2
    await store.close()


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Lunch at the Café Zoë", "CAFE zoe"),
        ("我的狗叫旺财", "狗"),
        ("Моя собака спит", "СОБАКА"),
        ("मेरा कुत्ता सोता है", "कुत्ता"),
        ("Die Straße ist zu", "strasse"),
        ("Write to ann@example.org", 'text: NEAR(example* "org'),
    ],
)
async def test_words_are_found_in_any_script_and_never_read_as_syntax(text, query):
    memory = Memory(None)
    await memory.remember(text, *FACTS)
    assert await found(memory, query) == [text]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.text(st.one_of(st.characters(), st.sampled_from('"*():^-\0\ud800 ')), max_size=20))
def test_any_text_is_kept_and_found(text):
    memory = Memory(None)
    notes = run_sync(memory.remember(f"marker {text}"))
    assert run_sync(memory.recall(f"marker {text}")) == notes
    assert run_sync(memory.recall(text)) in ([], notes)


@pytest.mark.parametrize("text", ["", " \n", "x" * 2001, 3], ids=["empty", "blank", "long", "int"])
async def test_what_is_no_memory_is_refused(text):
    with pytest.raises(UsageError, match="1 to 2,000"):
        await Memory(None).remember(text)


WRITER = """
import sys, gofer
memory = gofer.memory.Memory(sys.argv[1], "ann")
for n in range(20):
    [note] = gofer.run_sync(memory.remember(f"fact {n} of {sys.argv[2]}"))
    if n % 2:
        gofer.run_sync(memory.forget(note.id))
"""


async def test_a_reader_keeps_up_with_processes_that_write():
    memory = Memory(url := stores.new("sqlite"), "ann")
    assert await found(memory, "fact") == []
    start = asyncio.create_subprocess_exec
    writers = [await start(sys.executable, "-c", WRITER, url, name) for name in "xyz"]
    while any(writer.returncode is None for writer in writers):
        await memory.recall("fact")
        await asyncio.sleep(0.01)
    expected = {f"fact {n} of {name}" for n in range(0, 20, 2) for name in "xyz"}
    assert set(await found(memory, "fact", 100)) == expected
    await open_store(url).close()


async def test_neither_a_writer_that_dies_nor_many_changes_leave_a_reader_behind():
    memory = Memory(store := MemoryStore())
    [dog] = await memory.remember(FACTS[0])
    assert await found(memory, "dog")

    async def die_after_writing(space, *args):
        done = await MemoryStore.swap(store, space, *args)
        if space.startswith("memory.of"):
            raise StoreError("gone")
        return done

    store.swap = die_after_writing
    with pytest.raises(StoreError):
        await memory.forget(dog.id)
    del store.swap
    assert await found(memory, "dog") == []
    await memory.remember(*(f"number {n}" for n in range(700)))
    assert len(await memory.latest()) == 700 and await found(memory, "0") == ["number 0"]


async def test_a_very_common_word_still_finds_and_ranks():
    memory = Memory(None)
    await memory.remember("Bob has a cat", "Ann has a cat", *(f"Ann {n}" for n in range(1000)))
    await memory.remember(*(f"Other {n}" for n in range(1500)))
    assert await found(memory, "Ann cat") == ["Ann has a cat", "Bob has a cat"]
    assert len(await found(memory, "Ann zebra")) == 5


class Topics(Model):
    name, down = "topics", False

    async def embed(self, texts):
        if self.down:
            raise Unreachable("It is down.")
        return [[float("dog" in t or "pet" in t), float("Tax" in t), 0.1] for t in texts]


async def test_what_was_kept_while_the_embedder_was_down_gets_its_vector_later(caplog):
    memory = Memory(None, embedding_model=(model := Topics()))
    model.down = True
    await memory.remember(*FACTS)
    assert await found(memory, "pet") == [] and await found(memory, "April") == [FACTS[1]]
    assert "It is down." in caplog.text
    model.down = False
    assert await found(memory, "pet", 1) == [FACTS[0]]


async def test_a_providers_embedding_model_is_asked_once_for_each_text(vendors):
    configure(memory={"embedding_model": "openai:text-embedding-3-small"})
    memory = Memory(None)
    await memory.remember(*FACTS)
    assert await found(memory, "peanuts", 1) == [FACTS[2]]
    assert [len(asked.body["input"]) for asked in vendors.requests] == [3, 1]


@pytest.mark.local_model
async def test_a_real_model_finds_by_meaning_and_words_still_count():
    needs.module("onnxruntime")
    configure(memory={"embedding_model": "local:Xenova/all-MiniLM-L6-v2"})
    memory = Memory(None)
    await memory.remember(*FACTS, "The locker code is QX71.", "The door code is ZB94.")
    for query, text in zip(["puppy", "fiscal deadline", "food to avoid"], FACTS, strict=True):
        assert await found(memory, query, 1) == [text]
    assert await found(memory, "zb94", 1) == ["The door code is ZB94."]


async def test_an_agent_remembers_across_sessions_and_its_prompt_stays_put():
    store = MemoryStore()

    def session(user, *steps):
        model = ScriptedModel(*steps, repeat=True)
        return model, Session(Agent(model, tools=["memory"]), store=store, user=user)

    await session("ann", call("remember", text=FACTS[0]), "OK")[1].run("Hi")
    model, later = session("ann", call("remember", text=FACTS[1]), "OK")
    await later.run("Hi")
    await later.run("Again")
    [system] = {request.system for request in model.requests}
    assert FACTS[0] in system and FACTS[1] not in system
    [dog] = await Memory(store, "ann").recall("dog")
    steps = [call("recall", query="dog"), call("forget", id=dog.id)]
    for user, knows in (("bob", False), ("ann", True)):
        model, asking = session(user, steps, "OK")
        ends = [e.text for e in (await asking.run("Hi")).events if isinstance(e, ToolEnded)]
        seen = ["Rex" in model.requests[0].system, "Rex" in ends[0], ends[1] == "Forgotten."]
        assert seen == [knows] * 3


async def test_a_person_lists_and_deletes():
    url = stores.new("sqlite")
    dog, *_ = await Memory(url, "ann").remember(*FACTS, "\x1b[2Jsly")
    await Memory(url).remember(FACTS[0])
    await open_store(url).close()

    def memory(*args):
        return gofer("memory", *args, "--store", url)

    listing = memory("list").stdout
    assert listing.count("Rex") == 2 and "\x1b" not in listing
    assert "add --user" in memory("delete", dog.id).stderr
    assert memory("delete", dog.id, "--user", "").stdout == "Deleted 1.\n"
    assert [row["user"] for row in json.loads(memory("list", "dog", "--json").stdout)] == ["ann"]
    assert memory("delete", "--all", "--user", "ann").stdout == "Deleted 4.\n"


async def test_a_compaction_brings_what_was_remembered_into_the_prompt_and_nothing_else_does():
    model = ScriptedModel(call("remember", text="Ann avoids nuts."), "Words. " * 300, repeat=True)
    compactor = Compactor(window=4000, model=ScriptedModel("They chatted.", repeat=True))
    session = Session(Agent(model, tools=["memory"], compactor=compactor), user="ann")
    for day in range(20):
        await session.run(f"Day {day}")
    seen = [("They chatted." in str(r.messages), r.system.count("nuts")) for r in model.requests]
    assert set(seen) == {(False, 0), (True, 1)}
