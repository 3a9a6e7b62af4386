"""The protocol's own clients get the values that the commands print."""

import asyncio

import kserve
import numpy as np
import pytest
import tritonclient.http as triton
from served import Served, datatype
from served_kinds import KINDS, check_outputs
from tritonclient.utils import InferenceServerException


def as_objects(values):
    return values.astype(object) if datatype(values) == "BYTES" else values


def as_texts(values):
    if values.dtype != object:
        return values
    texts = [it.decode() if isinstance(it, bytes) else it for it in values.flat]
    return np.array(texts).reshape(values.shape)


def triton_inputs(columns, binary):
    return [
        triton.InferInput(name, it.shape, datatype(it)).set_data_from_numpy(as_objects(it), binary)
        for name, it in columns.items()
    ]


def by_triton(address, columns, names, binary):
    client = triton.InferenceServerClient(address)
    assert all([client.is_server_live(), client.is_server_ready(), client.is_model_ready("m")])
    (version,) = client.get_model_metadata("m")["versions"]
    asked = None if binary else [triton.InferRequestedOutput(it, False) for it in names]
    reply = client.infer("m", triton_inputs(columns, binary), version, asked)
    assert reply.get_response()["model_version"] == version
    return {name: as_texts(reply.as_numpy(name)) for name in names}


async def by_kserve(address, columns, binary):
    client, url = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2")), f"http://{address}"
    assert await client.is_server_live(url)
    assert await client.is_server_ready(url)
    assert await client.is_model_ready(url, "m")
    inputs = [kserve.InferInput(name, [*it.shape], datatype(it)) for name, it in columns.items()]
    for tensor, values in zip(inputs, columns.values(), strict=True):
        tensor.set_data_from_numpy(as_objects(values), binary)
    request = kserve.InferRequest("m", inputs, parameters={"binary_data_output": binary})
    reply = await client.infer(url, request, "m")
    await client.close()
    return {it.name: as_texts(it.as_numpy()) for it in reply.outputs}


@pytest.mark.parametrize("kind", KINDS)
def test_tritonclient_and_kserve_get_the_printed_values(start, kind):
    flags, columns, wanted = KINDS[kind]()
    server = Served(start, "run", *flags)
    for binary in (True, False):
        check_outputs(by_triton(server.address, columns, wanted, binary), wanted)
        check_outputs(asyncio.run(by_kserve(server.address, columns, binary)), wanted)
    server.stop()


def test_both_clients_show_a_refusals_message(start):
    _, columns, _ = KINDS["lr"]()
    del columns["item"]
    server = Served(start)
    with pytest.raises(InferenceServerException, match='lacks the input "item"'):
        by_triton(server.address, columns, [], True)
    with pytest.raises(Exception, match="lacks the input"):
        asyncio.run(by_kserve(server.address, columns, False))
    server.stop()
