"""Which annotations a snapshot or a recording keeps."""

import pytest

from pilotage.model import POD, Kind
from pilotage.offline.redaction import redacted
from pilotage.testing import pod
from tests.support.secrets import SECRET

HARMLESS = {
    "scheduling.k8s.io/group-name": "tokenizer",
    "gang.scheduling.koordinator.sh/name": "tokenizer",
    "kueue.x-k8s.io/podset-group-name": "tokenizer",
    "resource.kubernetes.io/pod-claim-name": "tokenizer-gpu",
    "applicationId": "tokenizer",
    "pilotage/datasets": "secret-garden",
    "author": "ml@example.com",
    "ops/bypass": "passive",
    "image": "registry.example.com/app:1@sha256:0123",
    "docs": "https://example.com/@team/page?tab=1",
}


@pytest.mark.parametrize("key", SECRET | HARMLESS)
def test_only_what_looks_secret_is_left_out(key):
    saved = redacted(POD, pod("p", annotations={key: (SECRET | HARMLESS)[key]}))
    assert ("annotations" in saved["metadata"]) == (key in HARMLESS)


def test_a_secret_that_a_plugin_watches_is_saved_without_its_data():
    kind = Kind("v1", "Secret", "secrets", lambda meta, _: meta, ("data", "type"))
    raw = {"metadata": {"name": "licence"}, "type": "Opaque", "data": {"matlab": "aHVudGVyMg=="}}
    saved = redacted(kind, raw)
    assert (saved["type"], saved["data"]) == ("Opaque", {})
