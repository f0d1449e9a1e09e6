import json

import pytest
from pytest import approx

from power_sections import power_section
from solbound import InputError
from solbound.runs.power_logs import power_log_format, read_power_log
from solbound.views.power import document
from solbound.views.writers.terminal import as_text

ORIN = "VDD_IN {0}mW/1mW VDD_CPU_GPU_CV 1669mW/1669mW VDD_SOC 2308mW/2308mW"


def tegrastats(rails, stamp="", gpu="GR3D_FREQ 0%@[1018]"):
    return f"{stamp}RAM 519/7607MB (lfb 61x4MB) SWAP 0/3804MB CPU [0%@1728,off] {gpu} gpu@49.5C {rails}\n"


@pytest.fixture
def section(tmp_path):
    def read(text, **run):
        path = tmp_path / "power.log"
        path.write_bytes(text.encode())
        return power_section(read_power_log(path), **run)

    return read


@pytest.mark.parametrize(
    ("rails", "watts"),
    [
        ("POM_5V_IN 3000/2500 POM_5V_GPU 900/800 POM_5V_CPU 700/600", 3),
        ("VDD_SYS_GPU 152/152 VDD_SYS_SOC 687/687 VDD_IN 4000/3500 VDD_SYS_CPU 305/305", 4),
        ("GPU 1000/0 CPU 2000/0 SOC 1500/0 CV 0/0 VDDRQ 500/0 SYS5V 2000/0", 7),
        (ORIN.format(6000), 6),
        (
            "VDD_GPU_SOC 5000mW/1mW VDD_CPU_CV 1000mW/1mW VIN_SYS_5V0 4000mW/1mW NC 0mW/0mW VDDQ_VDD2_1V8AO 700mW/1mW",
            10,
        ),
        ("VDD_GPU 2000mW/1mW/9mW VDD_CPU_SOC_MSS 5000mW/1mW/9mW VIN_SYS_5V0 5000mW/1mW/9mW VIN 20000mW/1mW/9mW", 20),
        ("VDD_GPU 2000mW VDD_CPU_SOC_MSS 5000mW VIN_SYS_5V0 5000mW", 12),
    ],
)
def test_each_jetson_counts_its_rails_once(section, rails, watts):
    power = section(tegrastats(rails) * 10)
    assert power["run_watts"] == watts
    assert not any("guessed" in note for note in power["notes"])
    assert power["devices"][0]["log"]["seconds"] is None


def test_unknown_rails_are_not_added(section):
    power = section(tegrastats("PART 1000mW/1mW BOARD 3000mW/1mW"))
    assert power["run_watts"] == 3
    assert "BOARD, is guessed" in power["notes"][0]


def test_energy_is_that_of_the_run_with_its_short_dips(section):
    levels = [(5000, 0)] * 20 + [(21000, 99)] * 9 + [(5000, 0)] * 2 + [(21000, 99)] * 9 + [(5000, 0)] * 1
    lines = [
        tegrastats(ORIN.format(draw), f"04-19-2026 01:31:{at // 10:02} ", f"GR3D_FREQ {used}%@[1018,1018]")
        for at, (draw, used) in enumerate(levels)
    ]
    power = section("".join(lines) + lines[0][:60], seconds=0.05, flops=9.7e9)
    assert power["devices"][0]["run"] == approx(
        {"samples": 20, "seconds": 2, "mean_watts": 19.4, "least_watts": 5, "peak_watts": 21}
    )
    assert power["idle_watts"] == approx(5)
    assert power["joules_per_inference"] == approx(0.97)
    assert power["joules_above_idle"] == approx(0.72)
    assert power["flops_per_joule"] == approx(1e10)
    text = as_text(document({"power": power}))
    assert "970 mJ for each inference at 19.40 W, 720 mJ of it above idle; 10 GFLOP/s per watt" in text
    assert "1 of 42 lines" in text


def test_a_log_of_the_run_alone_has_no_idle(section):
    power = section("watts\n250\n350\n300\n", seconds=1)
    assert (power["run_watts"], power["idle_watts"], power["joules_above_idle"]) == (300, None, None)
    assert power["devices"][0]["throttling"]["throttled"] is None
    assert power["devices"][0]["throttling"]["evidence"] == "No clocks in this log."


def test_uneven_samples_are_weighted_by_time_and_a_pause_is_left_out(section):
    power = section("time (s),power (W)\n0,100\n3,120\n4,120\n5,120\n1000,120\n")
    assert power["devices"][0]["log"]["seconds"] == 7
    assert power["run_watts"] == approx(780 / 7)


@pytest.mark.parametrize(
    "text",
    [
        "time,watts\n0,10.5\n2,11.5\n",
        "\ufeffTime (s);Power (W)\r\n0;10,5\r\n2;11,5\r\n;\r\n",
        "Power of my board\n\nt_ms\tpower_soc_mw\tpower_in_mw\n0\t99000\t10500\n2000\t99000\t11500\n",
        'time,power\n12:00:00,"10,5 W"\n12:00:02,11500 mW',
        "time,watts\n25.04.2026 9:06:06,10.5\n25.04.2026 9:06:08,11.5\nTotal,22\n",
        "time,watts\n46137.5,10.5\n46137.500023148148,11.5\n",
        "0 10.5\n2 11.5\n",
        "0,10.5\n2,11.5\n",
        "timestamp, power.limit [W], power.draw [W]\n2026/04/25 16:06:06.780, 70.00 W, 10.50 W\n"
        "timestamp, power.limit [W], power.draw [W]\n2026/04/25 16:06:08.780, 70.00 W, 11.50 W\n2026/04/25 16:06:1",
        "2026/04/25 16:06:06.780, 70.00 W, 27, 10.50 W\n2026/04/25 16:06:08.780, 70.00 W, 27, 11.50 W\n",
        "2026/04/25 16:06:06.780, 20146, 10.50, 27\n2026/04/25 16:06:08.780, 20146, 11.50, 27\n",
    ],
)
def test_tables_as_people_save_them(section, text):
    (device,) = section(text)["devices"]
    assert device["log"] == approx(
        {"samples": 2, "seconds": 4, "mean_watts": 11, "least_watts": 10.5, "peak_watts": 11.5}
    )


def test_guessed_columns_are_said_to_be(section):
    power = section("2026/04/25 16:06:06.780, 50 %, 0 %, 27, 11.64 W\n")
    assert "guessed: 1 is timestamp, 2 is utilization.gpu, 5 is power.draw" in power["notes"][0]


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("index", [True, False])
def test_gpus_are_told_apart_and_an_unused_one_is_left_out(section, header, index):
    text = f"timestamp, {'index, ' * index}utilization.gpu [%], power.draw [W]\n" * header
    for second in range(12):
        for gpu, reading in enumerate(["90 %, 300.00 W", "0 %, 60.00 W", "95 %, 200.00 W", "0 %, [N/A]"]):
            text += f"2026/04/25 16:06:{second:02}.00{gpu}, {f'{gpu}, ' * index}{reading}\n"
    power = section(text, seconds=0.01)
    assert [(each["name"], each["counted"]) for each in power["devices"]] == [
        ("GPU 0", True),
        ("GPU 1", False),
        ("GPU 2", True),
    ]
    assert power["joules_per_inference"] == approx(5)


@pytest.mark.parametrize(
    ("readings", "throttled"),
    [
        ([(99, 1980), (99, 1980), (99, 1400), (99, 1400)], True),
        ([(99, 300), (99, 900), (99, 1980), (99, 1965)], False),
        ([(99, 1980), (99, 1980), (20, 600), (0, 210)], False),
    ],
)
def test_only_a_fall_of_the_clock_under_load_is_throttling(section, readings, throttled):
    text = "utilization.gpu [%], clocks.current.memory [MHz], clocks.current.sm [MHz], power.draw [W]\n"
    text += "".join(f"{used} %, 2619 MHz, {clock} MHz, 400.00 W\n" for used, clock in readings)
    assert section(text)["devices"][0]["throttling"]["throttled"] is throttled


@pytest.mark.parametrize(
    ("column", "values", "reasons"),
    [
        ("clocks_throttle_reasons.active", ["0x0000000000000004", "0x0000000000000000"], {"power cap": 0.5}),
        ("clocks_event_reasons.active", ["0x0000000000000001", "0x0000000000000002"], {}),
        ("clocks_event_reasons.sw_thermal_slowdown", ["Active", "Not Active"], {"thermal limit": 0.5}),
    ],
)
def test_the_drivers_reasons(section, column, values, reasons):
    text = f"power.draw [W], {column}\n" + "".join(f"400.00 W, {value}\n" for value in values)
    throttling = section(text)["devices"][0]["throttling"]
    assert (throttling["reasons"], throttling["throttled"]) == (reasons, bool(reasons))


def test_dmon(section):
    header = "#Time gpu pwr gtemp mtemp sm mem mclk pclk pviol tviol\n#HH:MM:SS Idx W C C % % MHz MHz % bool\n"
    text = (
        header + " 10:00:00 0 300 80 - 99 40 1593 1410 0 0\n" + header + " 10:00:01 0 280 83 - 99 40 1593 1200 60 0\n"
    )
    power = section(text)
    (device,) = power["devices"]
    assert (power["format"], device["run"]["mean_watts"], device["run"]["seconds"]) == ("nvidia-smi dmon", 290, 2)
    assert device["throttling"]["reasons"] == {"power cap": 0.5}
    assert (device["throttling"]["least_hertz"], device["throttling"]["peak_celsius"]) == (1.2e9, 83)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n", "is empty"),
        ("name,latency\na,3\n", "no readings of power"),
        ("step,latency\n1,3\n2,4\n", "no readings of power"),
        ("timestamp, power.draw [W]\n", "no row"),
        ("index, power.draw [W]\n0, [N/A]\n", r"only values like '\[N/A\]'"),
        (tegrastats(""), "with sudo"),
    ],
)
def test_bad_logs_name_the_cause(section, text, cause):
    with pytest.raises(InputError, match=cause):
        section(text)


def test_only_sure_logs_are_recognised():
    assert power_log_format(tegrastats(ORIN.format(1)).encode()) == "tegrastats"
    assert power_log_format(b"2026/04/25 16:06:06.780, 0 %, 11.64 W\n") == "nvidia-smi"
    for other in (b"1,2\n3,4\n", b'{"power": 3}', b"", b"SQLite format 3\0", b"the power of words\nand more\n"):
        assert power_log_format(other) is None
    assert power_log_format(b"the power to\n2 clauses end\nhere and now\n") is None


def test_command(run, write):
    path = write("power.csv", "time (s),watts\n0,10\n1,12\n")
    assert json.loads(run("power", path, "--json").stdout)["power"]["run_watts"] == 11
    assert "11.00 W" in run("power", path).stdout
    assert run("power", path + "x").returncode == 2


@pytest.mark.parametrize(
    "rows", ['0,"1,250.5"\n1,"1,250.5"', "0;1.250,5\n1;1.250,5", "0;1 250,5\n1;1\u202f250,5", '0,"1,250"\n1,1251.0']
)
def test_thousands_separators_are_read(section, rows):
    header = "seconds;watts" if ";" in rows else "seconds,watts"
    assert section(f"{header}\n{rows}\n")["run_watts"] == approx(1250.5)


def test_a_comma_with_two_readings_is_refused(section):
    with pytest.raises(InputError, match=r"'5,120' under 'power \(mW\)' could mean decimals or thousands"):
        section('seconds,power (mW)\n0,950\n1,"5,120"\n2,"5,300"\n')
