"""What a power log shows."""

from solbound.schemas.common import SOURCE, VERSION
from solbound.schemas.parts import by_name, count, each, flag, number, or_null, record, shared, signed, text, texts

_LEVEL = record(
    "A part of a log",
    samples=count("Its readings"),
    seconds=or_null(number("Its length. Null if the log has no times.")),
    mean_watts=number("The mean"),
    least_watts=number("The lowest reading"),
    peak_watts=number("The highest reading"),
)
_DEVICE = record(
    "A device in the log",
    name=text("Its name"),
    counted=flag("Whether it took part in the run"),
    log=shared("power_level", _LEVEL, "The whole log"),
    run=shared("power_level", _LEVEL, "The run"),
    idle=or_null(shared("power_level", _LEVEL, "The idle part, if there is one")),
    rule=text("How the run was told from idle"),
    throttling=record(
        "Null stands for what was not logged",
        throttled=or_null(flag("Whether it was slowed")),
        evidence=text("A sentence"),
        highest_hertz=or_null(number("The highest clock in the run")),
        least_hertz=or_null(number("The lowest")),
        slowed_share=or_null(number("The share of the run at a lowered clock")),
        peak_celsius=or_null(signed("The highest temperature")),
        reasons=by_name("The reasons that the driver gave", number("The share of the run")),
    ),
)
POWER = record(
    "A power log",
    source=SOURCE,
    format=text("The kind of log"),
    measures=text("The rails or the column that were read"),
    run_watts=number("The mean in the run, added over the devices that are counted"),
    idle_watts=or_null(number("The same when idle, if the log shows that")),
    joules_per_inference=or_null(number("Null without a time")),
    joules_above_idle=or_null(number("The part of that beyond idle power")),
    flops_per_joule=or_null(number("The same as FLOP/s per watt")),
    devices=each("Each device", _DEVICE),
    notes=texts("What was guessed or skipped"),
)
POWER_REPORT = record("A power log on its own", schema=VERSION, power=POWER)
