"""Triage with handoffs: the right agent takes over the conversation, and keeps it."""

from gofer import Agent

billing = Agent(name="billing", instructions="You settle invoices.", handoffs=["triage"])
faq = Agent(name="faq", instructions="You answer general questions.", handoffs=["triage"])
triage = Agent(name="triage", instructions="Pass each request on.", handoffs=[billing, faq])

result = triage.run_sync("I was charged twice.")
print(f"{result.agent}: {result.text}")
result = result.session.run_sync("When will I get it back?")
print(f"{result.agent}: {result.text}")
