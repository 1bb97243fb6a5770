"""The fast path for long lists of names answers exactly as the ordinary parser does."""

import json
import random

import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.engine.engine import Filtered, Rejected
from pilotage.server.decoding import Malformed
from pilotage.server.offers import KnownOffer, OfferReader, ParsedOffer
from pilotage.testing import node, pod
from tests.support.rig import Rig

NAMES = [f"n{i}" + "-long" * (i % 9) for i in range(3000)]
RIG = Rig(*map(node, NAMES))
READER = OfferReader(RIG.cluster)


def sent(reply):
    return orjson.loads(orjson.dumps(reply))


@pytest.mark.parametrize("dumps", [orjson.dumps, lambda body: json.dumps(body).encode()])
@pytest.mark.parametrize("kept", [0, 1, 700, 2000])
def test_the_replies_are_the_same(dumps, kept):
    names = random.Random(kept).choices(NAMES, k=2000)
    _, fast = READER.read(dumps({"Pod": pod("p"), "NodeNames": names, "Nodes": None}))
    assert isinstance(fast, KnownOffer)
    assert [each.name for each in fast.nodes] == names
    plain, order = ParsedOffer(names, by_name=True), np.arange(2000)
    rejected = [Rejected(order[kept + i :: 3], f'a "reason" ✗ {i}', i == 1) for i in range(3)]
    filtered = Filtered(order[:kept], [each for each in rejected if len(each.positions)])
    assert sent(fast.filter_result(filtered)) == sent(plain.filter_result(filtered))
    assert sent(fast.priorities(order % 11)) == sent(plain.priorities(order % 11))


@given(
    st.integers(0, 10**6),
    st.integers(0, 2),
    st.sampled_from([*(bytes([c]) for c in b'\0 ,"[]{}\\n1'), b""]),
)
def test_a_damaged_body_is_read_as_json_reads_it(seed, cut, patch):
    body = orjson.dumps({"Pod": {"a": ['"NodeNames":[']}, "NodeNames": NAMES[:100]})
    dice = random.Random(seed)
    at = dice.choice([dice.randrange(len(body)), dice.randrange(60), len(body) - dice.randrange(5)])
    body = body[:at] + patch + body[at + cut :]
    try:
        expected = json.loads(body)["NodeNames"]
    except (ValueError, KeyError):
        with pytest.raises(Malformed):
            READER.read(body)
        return
    try:
        _, offer = READER.read(body)
    except Malformed:
        assert "Pod" not in json.loads(body)
    else:
        assert [getattr(each, "name", each) for each in offer.nodes] == expected


def test_the_table_follows_the_cluster():
    rig = Rig(*map(node, NAMES[:200]))
    reader, body = OfferReader(rig.cluster), orjson.dumps({"Pod": {}, "NodeNames": NAMES[1:201]})
    assert isinstance(reader.read(body)[1], ParsedOffer)
    rig.cluster.set_node(NAMES[0], None)
    rig.add(node(NAMES[200]))
    assert [each.name for each in reader.read(body)[1].nodes] == NAMES[1:201]
