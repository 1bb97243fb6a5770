"""Which annotations a snapshot or a recording keeps."""

import pytest

from pilotage.model import POD
from pilotage.offline.redaction import redacted
from pilotage.testing import pod

SECRET = {
    "nvidia.com/ngc-api-key": "x",
    "scheduling.corp.example/token": "x",
    "scheduling.corp.example/note": "password=x",
    "aws/access-key": "x",
    "db-pass": "x",
    "mysql": "root:x@tcp(db:3306)/shop",
    "settings": '{"pwd":"x"}',
    "errors": "https://0123abcd@errors.example.com/1",
    "blob": "https://files.example.com/a?sv=1&sig=x",
    "notify": "https://hooks.example.com/services/x",
}
HARMLESS = {
    "scheduling.k8s.io/group-name": "tokenizer",
    "gang.scheduling.koordinator.sh/name": "tokenizer",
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
