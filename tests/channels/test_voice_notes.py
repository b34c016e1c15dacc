"""Voice notes become text, at a provider's endpoint or with Whisper on real speech."""

import asyncio
import contextlib
import io
import random
import subprocess
import wave
from pathlib import Path

import pytest
from aiohttp import web

import gofer
from gofer import Agent, Media, Model, Runner, configure
from gofer.channels import Attachment, ChannelError, ChannelHost, configured_channels
from gofer.errors import GoferError, UsageError
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel, call
from tests.channels.test_every_platform import ask, echo
from tests.channels.test_host import Wire, hosting, which
from tests.channels.test_one_platform import only
from tests.support import needs
from tests.support.chats import ChatServer, until

WHISPER = "local:openai/whisper-tiny"
NOTE = "note.ogg", "audio/ogg", b"OggS\0\xff"


@pytest.fixture(scope="module")
def downloaded_whisper():
    """Fetch the model beforehand, since each test may reach only loopback."""
    needs.module("ctranslate2")
    from gofer._local.whisper_files import model_folder

    try:
        model_folder(WHISPER.removeprefix("local:"))
    except GoferError as error:
        needs.lacking(str(error))


def speech(text):
    """Spoken words as Opus in Ogg, as the chat apps record them."""
    needs.module("ctranslate2")
    import av

    subprocess.run([needs.program("espeak-ng"), "-m", "-ven-us", "-s140", "-w", "s.wav", text])
    with av.open("s.wav") as source, av.open("s.ogg", "w") as target:
        stream = target.add_stream("libopus", rate=48_000)
        for frame in [*source.decode(audio=0), None]:
            target.mux(stream.encode(frame))
    return Path("s.ogg").read_bytes()


def silence(seconds):
    with wave.open(data := io.BytesIO(), "wb") as file:
        file.setparams((1, 1, 1000, 0, "NONE", ""))
        file.writeframes(b"\x80" * 1000 * seconds)
    return data.getvalue()


@only("telegram")
async def test_whisper_on_the_machine_hears_a_voice_note(platform, serve, downloaded_whisper):
    note = "note.ogg", "audio/ogg", speech("Please remind me to call the doctor tomorrow morning.")
    async with serve(echo, transcription_model=WHISPER):
        answer = await ask(platform, "", file=note)
    assert "call the doctor tomorrow" in answer.text.lower()


async def test_whisper_hears_the_end_of_a_recording_that_is_longer_than_its_window(
    downloaded_whisper,
):
    middle = "<break time='3s'/>Thank you very much for the information. " * 5
    audio = Media("audio/ogg", speech(f"What is the weather like? {middle} See you tomorrow."))
    words = (await gofer.model(WHISPER).transcribe(audio)).lower()
    assert "weather" in words and "tomorrow" in words


async def test_whisper_makes_up_nothing_for_silence(downloaded_whisper):
    assert await gofer.model(WHISPER).transcribe(Media("audio/wav", silence(2))) == ""


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"OggS no sound", "no sound"),
        (b"ffconcat version 1.0\nfile other.wav\n", "no sound"),
        (silence(31 * 60), "limit of 30 minutes"),
    ],
    ids=["damaged", "playlist", "long"],
)
async def test_whisper_says_what_is_wrong_with_a_recording(data, problem):
    needs.module("ctranslate2")
    Path("other.wav").write_bytes(silence(1))
    with pytest.raises(UsageError, match=problem):
        await gofer.model(WHISPER).transcribe(Media("audio/ogg", data))


def quiet_mp3(rate, seconds=1):
    import av

    wav, data = io.BytesIO(silence(seconds)), io.BytesIO()
    no_headers = {"id3v2_version": "0", "write_xing": "0"}
    with av.open(wav) as source, av.open(data, "w", "mp3", no_headers) as target:
        stream = target.add_stream("libmp3lame", rate=rate)
        for frame in [*source.decode(audio=0), None]:
            target.mux(stream.encode(frame))
    return data.getvalue()


async def test_whisper_reads_joined_recordings_and_tags_that_are_not_utf8(downloaded_whisper):
    tag = b"TAG" + "Café".encode("latin-1").ljust(125, b"\0")
    whisper = gofer.model(WHISPER)
    for data in quiet_mp3(16_000, 3) + tag, quiet_mp3(16_000) + quiet_mp3(22_050):
        assert await whisper.transcribe(Media("audio/mpeg", data)) == ""


async def test_a_damaged_recording_is_decoded_or_refused_in_words():
    needs.module("ctranslate2")
    rng, whisper, outcomes = random.Random(0), gofer.model("local:./whisper"), set()
    for sound in [quiet_mp3(16_000), silence(1)] * 100:
        data = bytearray(sound)
        for _ in range(3):
            data[rng.randrange(len(data) // 10)] = rng.randrange(256)
        with pytest.raises(UsageError) as raised:  # the model is looked for after decoding
            await whisper.transcribe(Media("audio/mpeg", bytes(data)))
        outcomes.add(str(raised.value)[:13])
    assert outcomes == {"It is damaged", "There is no f"}


class Transcriptions(ChatServer):
    """OpenAI's endpoint, which tells a file's format by its name."""

    def routes(self):
        return [web.post("/v1/audio/transcriptions", self._transcribe)]

    async def _transcribe(self, request):
        form = await request.post()
        with form["file"].file as file:
            sent = form["model"], form["file"].filename[-4:], file.read()
        if sent != ("ears", ".ogg", NOTE[2]) or request.headers["Authorization"] != "Bearer k-1":
            return web.json_response({"error": {"message": "Invalid file format."}}, status=400)
        return web.json_response({"text": "Buy milk"})


async def test_a_providers_endpoint_hears_a_voice_note(platform, serve, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "k-1")
    with Transcriptions() as vendor:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{vendor.url}/v1")
        async with serve(echo, transcription_model="openai:ears"):
            assert (await ask(platform, "", file=NOTE)).text.endswith(":]\nBuy milk")
            problem = await ask(platform, "", file=("note.ogg", "audio/ogg", b"\0"))
    assert "I cannot transcribe" in problem.text and "Invalid file format" in problem.text


class Ears(Model):
    """Hears "red", once it is let."""

    def __init__(self):
        self.asked, self.go = asyncio.Event(), asyncio.Event()

    async def transcribe(self, audio):
        self.asked.set()
        await self.go.wait()
        return "red"


async def test_a_voice_note_answers_a_tools_question():
    async def read():
        return NOTE[2]

    (ears := Ears()).go.set()
    wire = Wire(transcription_model=ears)
    async with hosting(call("which"), echo, tools=[which], wire=wire):
        await wire.ask("paint")
        answer = await wire.ask("", files=[Attachment(*NOTE[:2], read)])
    assert answer.endswith("The answer: red")


async def test_slow_messages_are_acknowledged_and_outlast_the_host(platform, serve):
    ears, store = Ears(), MemoryStore()
    gofer.providers.register("ears", lambda _: ears)
    settings = {"store": store, "transcription_model": "ears:slow"}

    def history(request):
        return "|".join(m.text.split()[-1] for m in request.messages if m.role == "user")

    async def waiting(count):
        return len(await store.records("channels.inbox.gofer")) == count

    async with serve(history, **settings):
        events = [platform.say("", file=NOTE)]
        await ears.asked.wait()
        events.append(platform.say("please"))
        if platform.name != "discord":  # which takes no acknowledgement of a message
            await until(lambda: all(event in platform.acknowledged for event in events))
        await until(lambda: waiting(2))
    assert platform.posted == []
    ears.go.set()
    async with serve(history, **settings):
        await until(lambda: "red|please" in platform.texts())
        await until(lambda: waiting(0))


@only("slack")
async def test_a_running_host_takes_over_the_messages_of_one_that_is_gone(platform):
    from gofer.channels.slack import Slack

    stuck, ears, store = Ears(), Ears(), MemoryStore()
    ears.go.set()

    class Deaf(Slack):
        async def start(self, handler):
            """Slack sends each message to one host alone."""

    @contextlib.asynccontextmanager
    async def host(kind, ears):
        channel = kind(**platform.settings, transcription_model=ears)
        agent = Agent(ScriptedModel(echo, repeat=True), name="bot")
        async with (
            Runner([agent], store, grace=0) as runner,
            ChannelHost(runner, [channel], sweep_seconds=0.1),
        ):
            yield

    async with host(Deaf, ears):
        async with host(Slack, stuck):
            event = platform.say("", file=NOTE)
            await until(lambda: event in platform.acknowledged)
        await until(lambda: any(text.endswith("red") for text in platform.texts()))


@only("discord")
async def test_a_press_is_acknowledged_while_the_chat_is_busy(platform, serve):
    ears = Ears()
    gofer.providers.register("ears", lambda _: ears)
    async with serve(echo, transcription_model="ears:slow"):
        message = await ask(platform, "hi")
        platform.say("", file=NOTE)
        await ears.asked.wait()
        press = platform.press(message, "/help")
        await until(lambda: press in platform.acknowledged)
        ears.go.set()
        await until(lambda: any("/status" in text for text in platform.texts()))


@only("slack")
async def test_check_names_the_scopes_of_private_channels(platform):
    platform.scopes += ",channels:history"
    configure(channels={"slack": platform.settings | {"groups": "always"}})
    [channel] = configured_channels()
    await channel.open()
    with pytest.raises(ChannelError, match="groups:history, mpim:history"):
        await channel.check()
