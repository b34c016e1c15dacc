"""A bank's support agent, with typed dependencies and a structured answer."""

from dataclasses import dataclass

from gofer import Agent, Context


@dataclass
class Customer:
    name: str
    balance: float


@dataclass
class Advice:
    text: str
    block_card: bool


def greet(context: Context[Customer]) -> str:
    return f"The customer's name is {context.deps.name}."


def balance(context: Context[Customer]) -> float:
    """The customer's balance in dollars."""
    return context.deps.balance


agent = Agent(instructions=["You answer for a bank.", greet], tools=[balance], output=Advice)
print(agent.run_sync("What is my balance?", deps=Customer("Ann", 123.45)).output)
