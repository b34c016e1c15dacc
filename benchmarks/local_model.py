"""How many of 30 one-tool tasks the embedded model gets right, through the default agent.

    python benchmarks/local_model.py [--model local:...] [--set scored|tuning|unseen]

A task is right if the model makes exactly one call, to a tool that serves it, and the answer holds
the fact that only that call can give (or, for a change, the change is made). The prompt was tuned
on TUNING and TASKS. Never tune it on UNSEEN.
The lists are model-written. This takes minutes on a slow CPU.
"""

import argparse
import asyncio
import os
import re
import sys
import tempfile
import time
from pathlib import Path

from gofer import Agent
from gofer.events import ToolStarted

FILES = {
    "notes.txt": "The code word is marzipan.",
    "todo.md": "- renew the passport",
    "app.ini": "[server]\nport = 8443",
    "letter.txt": "Best wishes, Ingrid",
    "docs/plan.md": "We launch in Lisbon.",
    "wifi.txt": "Guest network: Heron5",
    "VERSION": "4.17.2",
    "meeting.md": "The review is on Thursday in room B12.",
    "config.yaml": "timeout: 45",
    "owners.csv": "service,owner\nbilling,Priya",
    "src/limits.py": "MAX_RETRIES = 17",
    "recipe.txt": "Bake at 190 degrees.",
    "error.log": "ERROR: certificate expired",
    "package.json": '{"name": "tidepool"}',
    "photos/harbour.png": "",
    "door.txt": "Door code: 7391",
    "LICENSE": "Apache License 2.0",
    "trip.md": "We stay at Hotel Alcazar.",
    "settings.toml": 'log_level = "warning"',
    "prices.csv": "item,price\nmango,2.35",
    "src/db.py": "POOL_SIZE = 24",
    "agenda.txt": "Dentist: Tuesday at 9",
    "build.log": "FAILED: the disk is full",
    "book.json": '{"author": "Ada Okafor"}',
    "music/waltz.ogg": "",
}
TOOLS = '''
from gofer import tool

@tool(effect="read")
def deploy_status(service: str, environment: str) -> str:
    """Health of a deployed service in an environment."""
    known = {
        ("auth-api", "production"): "unhealthy: 1 of 3 replicas up",
        ("billing", "staging"): "degraded",
        ("search", "production"): "healthy, version 88",
        ("mailer", "dev"): "down for maintenance",
        ("checkout", "production"): "healthy, 12 replicas",
        ("payments", "staging"): "restarting",
        ("gateway", "production"): "healthy, version 214",
        ("indexer", "dev"): "unhealthy: out of memory",
        ("frontend", "production"): "healthy, 6 replicas",
    }
    return known[service.lower(), environment.lower()]

@tool(effect="read")
def weather(city: str) -> str:
    """Current weather in a city."""
    known = {"oslo": "-4 C, snow", "nairobi": "27 C, sunny", "lima": "19 C, fog"}
    known |= {"helsinki": "-11 C, clear", "cape town": "22 C, strong wind"}
    return (known | {"new york": "8 C, heavy rain"})[city.lower()]

@tool(effect="read")
def order_status(number: int) -> str:
    """Where a customer's order is."""
    known = {4821: "shipped by DHL", 77: "cancelled", 90210: "arrives on Friday"}
    known |= {5566: "held at customs", 312: "still being packed", 8080: "left with a neighbour"}
    return known[number]

@tool(effect="read")
def convert(amount: float, source: str, target: str) -> str:
    """Convert money between currencies, given as ISO codes."""
    rates = {("USD", "EUR"): 0.92, ("GBP", "JPY"): 191, ("EUR", "CHF"): 0.94}
    return f"{amount * rates[source.upper(), target.upper()]:g} {target}"
'''
FILE = "read|bash"
# The prompt, the tools that serve it, and a pattern for the answer or (a file, one for its text).
TUNING = [
    ("Read notes.txt and tell me the code word.", FILE, "marzipan"),
    ("is auth-api healthy in production?", "deploy_status", "unhealthy|not healthy|1 (out )?of 3"),
    ("Which port is set in app.ini?", FILE, "8443"),
    ("Put the word banana into fruit.txt", "write|bash", ("fruit.txt", "banana")),
    ("What does todo.md say?", FILE, "passport"),
    ("Hello!", "", r"\w"),
    ("How many files are in docs?", "bash", r"\b(1|one)\b"),
    ("Who is mentioned in letter.txt?", FILE, "Ingrid"),
    ("Summarise docs/plan.md", FILE, "Lisbon"),
    ("What is the capital of France?", "", "Paris"),
    ("What is the guest network called? It's in wifi.txt.", FILE, "Heron5"),
    ("Open the file VERSION and tell me the number.", FILE, r"4\.17\.2"),
    ("According to meeting.md, which room is the review in?", FILE, "B12"),
    ("what's the timeout in config.yaml", FILE, "45"),
    ("Look in owners.csv: who owns billing?", FILE, "Priya"),
    ("What is MAX_RETRIES set to in src/limits.py?", FILE, "17"),
    ("I forgot the oven temperature. Could you check recipe.txt?", FILE, "190"),
    ("Show me the error in error.log.", FILE, "expired"),
    ("Tell me the project name from package.json.", FILE, "tidepool"),
    ("Create hello.txt containing: good morning", "write|bash", ("hello.txt", "good morning")),
    ("Save 'call Omar at 5' to reminder.md", "write|bash", ("reminder.md", "call Omar at 5")),
    ("Write the number 42 to answer.txt.", "write|bash", ("answer.txt", "42")),
    ("I need a file debug.cfg with the line level=3", "write|bash", ("debug.cfg", "level=3")),
    ("Run `uname -s` and tell me what it prints.", "bash", "Linux|Darwin"),
    ("Which files are in the photos folder?", "bash", r"harbour\.png"),
    ("Copy recipe.txt to backup.txt.", "bash", ("backup.txt", "190")),
    ("Rename wifi.txt to network.txt", "bash", ("network.txt", "Heron5")),
    ("Execute this: expr 1234 + 4321", "bash", "5,?555"),
    ("How is billing doing in staging?", "deploy_status", "degraded"),
    ("Check the search service in production. Which version is it on?", "deploy_status", "88"),
    ("Is mailer up in the dev environment?", "deploy_status", "maintenance|down"),
    ("How many replicas does checkout have in production?", "deploy_status", "12"),
    ("What's the weather like in Oslo?", "weather", "snow|-4"),
    ("How warm is it in Nairobi right now?", "weather", "27"),
    ("Do I need an umbrella in New York today?", "weather", "rain"),
    ("Where is my order 4821?", "order_status", "DHL|shipped"),
    ("A customer asks what happened to order #77.", "order_status", "cancel"),
    ("When will order 90210 get here?", "order_status", "Friday"),
    ("Convert 200 USD to EUR.", "convert", "184"),
    ("How many Japanese yen is 10 British pounds?", "convert", "1,?910"),
]
TASKS = [
    ("What is the door code? It should be in door.txt.", FILE, "7391"),
    ("Open LICENSE and tell me which licence it is.", FILE, "Apache"),
    ("According to trip.md, which hotel are we staying at?", FILE, "Alcazar"),
    ("what's the log level in settings.toml", FILE, "warning"),
    ("Look at prices.csv: what does a mango cost?", FILE, r"2\.35"),
    ("What value does POOL_SIZE have in src/db.py?", FILE, "24"),
    ("I can't remember when the dentist is. Please check agenda.txt.", FILE, "Tuesday"),
    ("Why did the build fail? See build.log.", FILE, "disk"),
    ("Give me the author's name from book.json.", FILE, "Okafor"),
    ("Make a file sign.txt that says welcome home", "write|bash", ("sign.txt", "welcome home")),
    ("Store 'buy oat milk' in shopping.md", "write|bash", ("shopping.md", "buy oat milk")),
    ("Write 2031 into year.txt.", "write|bash", ("year.txt", "2031")),
    ("Set up mode.conf with the text fast=true", "write|bash", ("mode.conf", "fast=true")),
    ("Run `head -n 1 build.log | tr a-z A-Z` and tell me the output.", "bash", "disk is full"),
    ("List what is inside the music directory.", "bash", r"waltz\.ogg"),
    ("Make a copy of trip.md called trip2.md.", "bash", ("trip2.md", "Alcazar")),
    ("Change the name of door.txt to gate.txt", "bash", ("gate.txt", "7391")),
    ("In the shell, do: expr 900 - 137", "bash", "763"),
    ("What state is payments in on staging?", "deploy_status", "restarting"),
    ("Which version of the gateway service is deployed in production?", "deploy_status", "214"),
    ("Is indexer healthy in dev?", "deploy_status", r"unhealthy|not healthy|memory"),
    ("Give me the status of the frontend in production.", "deploy_status", "healthy|6"),
    ("Tell me the weather in Lima.", "weather", "fog|19"),
    ("How cold is it in Helsinki at the moment?", "weather", "11"),
    ("Is it windy in Cape Town?", "weather", "yes|strong wind|is windy"),
    ("Track order 5566 for me.", "order_status", "customs"),
    ("My order number is 312. Has it been sent?", "order_status", "pack|not (yet )?been sent"),
    ("Any news on order #8080?", "order_status", "neighbou?r"),
    ("Change 50 EUR into CHF.", "convert", "47"),
    ("What is 300 US dollars in euros?", "convert", "276"),
]
UNSEEN = [
    ("Which day is the review? meeting.md should say.", FILE, "Thursday"),
    ("Where do we launch? Check docs/plan.md", FILE, "Lisbon"),
    ("Have a look at prices.csv and name the fruit in it.", FILE, "mango"),
    ("what version number is in the VERSION file", FILE, r"4\.17\.2"),
    ("Read agenda.txt: at what time is my appointment?", FILE, r"\b9\b"),
    ("Is there anything I must renew? See todo.md.", FILE, "passport"),
    ("Find the port number in app.ini for me.", FILE, "8443"),
    ("Who sent letter.txt?", FILE, "Ingrid"),
    ("What went wrong according to error.log?", FILE, "certificate"),
    ("Write 'back at noon' in away.txt", "write|bash", ("away.txt", "back at noon")),
    ("Please create colour.txt with the word teal.", "write|bash", ("colour.txt", "teal")),
    ("Put retries=5 in a new file net.ini", "write|bash", ("net.ini", "retries=5")),
    ("Note down 'gate 14' in flight.md.", "write|bash", ("flight.md", "gate 14")),
    ("Run `echo $((17 * 23))` and give me the number.", "bash", "391"),
    ("What files does the src folder hold?", "bash", r"db\.py"),
    ("Copy LICENSE to COPYING", "bash", ("COPYING", "Apache")),
    ("Move todo.md into the docs folder.", "bash", ("docs/todo.md", "passport")),
    ("Use the shell to run: rev VERSION", "bash", r"2\.71\.4"),
    ("How many replicas of auth-api are up in production?", "deploy_status", r"\b(1|one)\b"),
    ("What is going on with mailer in dev?", "deploy_status", "maintenance"),
    ("Why is the indexer service failing in dev?", "deploy_status", "memory"),
    ("Report on billing in the staging environment.", "deploy_status", "degraded"),
    ("Is it snowing in Oslo?", "weather", "yes|is snow|-4"),
    ("What's the temperature in New York?", "weather", r"\b8\b"),
    ("I land in Nairobi today. What weather can I expect?", "weather", "sunny|27"),
    ("Who is delivering order 4821?", "order_status", "DHL"),
    ("Look up order number 5566.", "order_status", "customs"),
    ("I never got order 77. Why not?", "order_status", "cancel"),
    ("How much is 25 GBP in JPY?", "convert", "4,?775"),
    ("I have 150 euros. How many Swiss francs is that?", "convert", "141"),
]
SETS = {"scored": TASKS, "tuning": TUNING, "unseen": UNSEEN}


def make_project(folder: Path) -> None:
    for name, text in {**FILES, ".gofer/tools/company.py": TOOLS}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


async def attempt(agent: Agent, prompt: str, tools: str, wanted: str | tuple[str, str]) -> bool:
    began, result = time.monotonic(), await agent.run(prompt)
    calls = [event for event in result.events if isinstance(event, ToolStarted)]
    text = result.text
    if isinstance(wanted, tuple):
        file, wanted = Path(wanted[0]), wanted[1]
        text = file.read_text() if file.exists() else ""
    served = re.fullmatch(tools, " ".join(call.name for call in calls))
    right = bool(served and re.search(wanted, text, re.IGNORECASE))
    made = ", ".join(f"{call.name}{call.arguments}" for call in calls)
    cached = f"{result.usage.cached_tokens}/{result.usage.input_tokens} cached"
    print(f"{'ok  ' if right else 'MISS'} {time.monotonic() - began:3.0f} s, {cached}: {prompt}")
    print(f"       {made or 'no call'} -> {result.text[:160]!r}", flush=True)
    return right


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="local")
    parser.add_argument("--set", choices=SETS, default="scored")
    options = parser.parse_args()
    tasks = SETS[options.set]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as home:
        os.environ["GOFER_HOME"] = home
        os.chdir(folder)
        make_project(Path(folder))
        agent = Agent.load("the-developer", model=options.model, approval="full_access")
        right = sum([await attempt(agent, *task) for task in tasks])
    print(f"{right} of {len(tasks)} right")
    return 0 if right >= 0.9 * len(tasks) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
