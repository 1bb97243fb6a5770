"""Logs on standard error: JSON for collectors, or text for people. One line an event."""

import logging
import sys
from datetime import UTC, datetime
from typing import Any, TextIO, cast

import orjson
import structlog
from structlog.typing import EventDict

from pilotage.cli.terminal import printable
from pilotage.server.log_writer import LogWriter


def configure_logs(level: str, style: str, writer: LogWriter | None = None) -> None:
    """Without a `writer`, each line is written before the call that logs it returns."""
    structlog.configure(
        processors=[
            structlog.processors.format_exc_info,
            _as_json if style == "json" else _as_text,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.WriteLogger(cast(TextIO, writer or sys.stderr)),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Forward()], force=True)


def _as_json(_logger: Any, level: str, event: EventDict) -> str:
    line = {"time": datetime.now(UTC), "level": level, "event": event.pop("event"), **event}
    try:
        return orjson.dumps(line, default=repr).decode()
    except orjson.JSONEncodeError:
        return orjson.dumps({key: ascii(value) for key, value in line.items()}).decode()


def _as_text(_logger: Any, level: str, event: EventDict) -> str:
    head = f"{datetime.now():%H:%M:%S} {level:<7} {event.pop('event')}"  # noqa: DTZ005
    facts = (f"{key}={value}" for key, value in event.items() if value is not None)
    return printable(" ".join([head, *facts]))


class _Forward(logging.Handler):
    """Libraries and plugins that use `logging` come out in the same form."""

    def emit(self, record: logging.LogRecord) -> None:
        level = min(max(record.levelno // 10 * 10, logging.DEBUG), logging.CRITICAL)
        extra = {"exc_info": record.exc_info} if record.exc_info else {}
        structlog.get_logger().log(level, record.getMessage().strip(), logger=record.name, **extra)
