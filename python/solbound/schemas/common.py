"""What several kinds of result have."""

from solbound.schemas.parts import (
    Schema,
    by_name,
    count,
    each,
    flag,
    number,
    optional,
    or_null,
    record,
    shared,
    text,
    texts,
    word,
)

BOUND_MEANINGS = {
    "unfused": "With one kernel for each operator, and tensors passing through memory",
    "fused": "For any implementation, from a cold chip with endless on-chip storage",
    "cache_aware": "The fused bound with the traffic that finite on-chip storage provably forces",
    "hard_floor": "For any measurement, even from a warm chip at its highest clock",
}
LIMITS = ("memory", "compute")

VERSION: Schema = {"description": "The version of this format", "const": 1}
SOURCE = text("The target or file, as it was given")
SUBJECT = record("What was analysed", source=SOURCE)
MODULE = text("The path of its module, or empty")
LINE = text("Its file and line, or empty")
WARNINGS = texts("What the answer must be read with")
NOTES = texts("How to read the figures")
FP32 = word("Which fp32 contractions may use TF32", ("tf32", "torch", "ieee"))
DEVICE_NAMES = {"name": text("The device's name, as --hw takes it"), "title": text("Its full name")}

HARDWARE = shared(
    "hardware",
    record(
        "The device",
        **DEVICE_NAMES,
        bytes_per_second=number("Memory bandwidth"),
        fp32=FP32,
        peaks=each(
            "The peaks that price this workload",
            record(
                "A dense peak",
                unit=word("The kind of arithmetic unit", ("matrix", "vector")),
                format=text("The type of its operands"),
                ops_per_second=number("Its rate, at two for each multiply-accumulate"),
            ),
        ),
    ),
)

CREDIT_KINDS = (
    "warm_chip",
    "highest_clock",
    "narrower_types",
    "free_vector_work",
    "emulation",
    "auxiliary_units",
    "repeated_indices",
    "one_hot_products",
    "data_masks",
    "linear_rewrites",
    "append_in_place",
    "symmetric_products",
    "fast_convolution",
    "other_paths",
)
CREDITS = each(
    "Why the hard floor is below cache_aware, largest first",
    record(
        "What the hard floor allows and cache_aware does not",
        kind=word("Which it is", CREDIT_KINDS),
        text=text("The same, for a sentence"),
        saves_alone_seconds=number("What it takes off cache_aware by itself"),
        saves_last_seconds=number("What it takes off once all the others are allowed"),
    ),
)

ROOFLINE = {
    "seconds": number("The least time"),
    "compute_seconds": number("The time of the arithmetic alone"),
    "memory_seconds": number("The time of the memory traffic alone"),
}
_BOUND = record(
    "A least time, with the work and traffic that force it",
    **ROOFLINE,
    bottleneck=word("What limits it; for a sum of kernels, most of its time", LIMITS),
    bytes=count("Memory traffic"),
    read_bytes=count("The part of the traffic that is read"),
    written_bytes=count("The part that is written"),
    macs=count("Multiply-accumulates, of two FLOP each"),
    vector_ops=count("Other arithmetic operations"),
    flops_per_byte=or_null(number("Twice macs plus vector_ops, over bytes. Null without traffic.")),
)


def bound(meaning: str) -> Schema:
    return shared("bound", _BOUND, meaning)


BOUNDS = record("The bounds on one device", **{name: bound(meaning) for name, meaning in BOUND_MEANINGS.items()})
WORK = record(
    "Arithmetic, on any device",
    macs=count("Multiply-accumulates in contractions that a result needs"),
    nominal_macs=count("The conventional count: every contraction as written, over its whole domain"),
    vector_ops=count("Other arithmetic operations"),
    macs_by_type=by_name("The macs by the type of their operands", count("Multiply-accumulates")),
)
HELD_BYTES = {
    "weight_bytes": count("The weights"),
    "resident_bytes": count("Inputs, weights, state and results, as they are declared"),
    "least_resident_bytes": optional(count("The least of those that any implementation holds")),
    "peak_live_bytes": count("The most that is live at once, as written"),
}
COVERAGE = record(
    "What the bounds leave out",
    opaque=each(
        "Operators with no definition, which add no work",
        record("An operator at one line", op=text("Its name"), source=LINE, module=MODULE, calls=count("Its calls")),
    ),
)
ASSUMPTIONS = each(
    "What could not be counted exactly",
    shared(
        "assumption",
        record(
            "An approximation",
            text=text("A sentence"),
            errs=word("The way in which it may move the bound", ("downward", "upward")),
        ),
    ),
)
TRANSLATIONS = each(
    "Loop IR that was written by a language model or a user, not captured",
    record(
        "A translated source, or a defined operator",
        source=text("The file or the operator"),
        model=or_null(text("The language model that wrote it")),
        file=or_null(text("The user's file that defines it")),
        attempts=or_null(count("The replies that it took")),
        cached=flag("Whether it came from the cache, and was checked again"),
        checked_on=texts("A sentence for each check"),
        warnings=texts("Doubts about it"),
    ),
)
CAVEATS = {"coverage": COVERAGE, "translations": TRANSLATIONS, "assumptions": ASSUMPTIONS, "warnings": WARNINGS}
LATENCY = {
    "samples": count("How many times were measured"),
    "min_seconds": number("The shortest"),
    "median_seconds": number("The median"),
    "mean_seconds": number("The mean"),
    "p95_seconds": number("The 95th percentile, interpolated"),
    "p99_seconds": number("The 99th percentile, interpolated"),
    "max_seconds": number("The longest"),
    "jitter_seconds": or_null(number("The standard deviation. Null for one sample.")),
}
