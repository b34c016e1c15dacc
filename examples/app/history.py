"""Go on with a conversation that was held elsewhere."""

from gofer import Agent

history = [
    {"role": "user", "content": "My order is A-7."},
    {"role": "assistant", "content": "Thank you. How can I help?"},
]
print(Agent().run_sync("Which order did I mean?", history=history).text)
