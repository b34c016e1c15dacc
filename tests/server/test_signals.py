"""A webhook's sender can see what a workflow waits for."""

from gofer import Context, workflow


@workflow
async def contract(name: str, context: Context) -> int:
    await context.wait("drafted")
    return await context.wait("signed", output=int)


async def test_a_session_names_the_signals_that_it_waits_for(serve):
    api = await serve(contract)
    path = await api.begin("contract", "Acme")
    for sent, awaited in [
        ("Drafted", {"drafted": {}}),
        ("drafted", {"signed": {"type": "integer"}}),
        ("signed", {}),
    ]:
        receipt = await api.post(f"{path}/signals", name=sent, value=7, wait=True)
        assert receipt["session"]["signals"] == (await api.get(path))["signals"] == awaited


async def test_a_cancelled_session_waits_for_no_signal(serve):
    api = await serve(contract)
    path = await api.begin("contract", "Acme")
    assert (await api.get(path))["signals"] == {"drafted": {}}
    await api.post(f"{path}/cancel")
    state = await api.get(path)
    assert (state["status"], state["signals"]) == ("cancelled", {})
