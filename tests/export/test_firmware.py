"""An export dropped into a user's build."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.synthetic import encoder_for, noise_windows, random_encoder
from edge_runtime.serial_frames import serial_frame
from export.device.folder import write_device_folder
from fewbytes.front_ends.trigger import Trigger
from fewbytes.packet import build_packet
from fewbytes.preparation import Preparation
from tests.toolchains import call, need
from train.scaling import choose_preparation

ARDUINO = Path("/usr/share/arduino/hardware")

PROJECT = """
cmake_minimum_required(VERSION 3.13)
project(user C CXX)
add_compile_options(-Wall -Wextra -Werror)
add_subdirectory(a)
add_subdirectory(b)
add_executable(user main.cpp)
target_link_libraries(user PRIVATE fewbytes_d6 door)
"""
MAIN = """
#include <cstdio>
#include "door.h"
#include "fewbytes_d6.h"
#include "fewbytes_d6_tflite.h"

static void put(uint8_t byte) { std::putchar(byte); }

int main() {
    uint8_t x[41], z[100 * DOOR_D], packet[DOOR_PACKET_BYTES(100)];
    if (!fewbytes_d6_selftest() || !door_selftest()) return 1;
    if (reinterpret_cast<uintptr_t>(fewbytes_d6_tflite) % 16) return 2;
    std::fwrite(fewbytes_d6_tflite, 1, FEWBYTES_D6_TFLITE_BYTES, stdout);
    for (int i = 0; i < 100; i++) {
        if (std::fread(x, 1, 40, stdin) != 40) return 3;
        door_project(x, z + i * DOOR_D);
    }
    door_send_serial(packet, door_packet(packet, 0xc0, z, 100), put);
    fewbytes_d6_project(x, z);
    fewbytes_d6_send_serial(packet, fewbytes_d6_packet(packet, 0xdb, z, 1), put);

    door_stream stream;
    door_begin(&stream);
    door_feed(&stream, x, 39);
    if (door_finish(&stream, z)) return 4;  // too few
    door_feed(&stream, x, 2);
    if (door_finish(&stream, z)) return 5;  // too many
    door_feed(&stream, x, 1);
    return door_finish(&stream, z) ? 6 : 0;  // and that is not forgotten
}
"""


def test_two_profiles_link_into_one_cpp_program_with_cmake(tmp_path):
    need("cmake", "g++")
    first, second = random_encoder(40, 6), random_encoder(40, 7, 5)
    write_device_folder(first, tmp_path / "a")
    write_device_folder(second, tmp_path / "b", c_name="door")
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "main.cpp").write_text(MAIN)
    call("cmake", "-S", tmp_path, "-B", tmp_path / "build")
    call("cmake", "--build", tmp_path / "build")
    x = np.random.default_rng(0).integers(0, 256, (100, 40), dtype=np.uint8)
    assert call(tmp_path / "build/user", input=x.tobytes()) == (
        (tmp_path / "a/model.tflite").read_bytes()
        + serial_frame(build_packet(second.tag, 0xC0, second.payloads(x).tobytes()))
        + serial_frame(build_packet(first.tag, 0xDB, first.payloads(x[-1:]).tobytes()))
    )


@pytest.mark.parametrize(
    ("kind", "spectrum", "trigger"),
    [
        ("uint8", False, None),
        ("int16", True, None),
        ("int16", True, Trigger(3072, 96, 48, 2, (0,), 18, 0, 1, 6, 3)),
    ],
)
def test_the_sketch_builds_for_an_arduino_uno(kind, spectrum, trigger, tmp_path):
    need("arduino-builder", "avr-size")
    if not ARDUINO.is_dir():
        pytest.skip("arduino-core-avr is not installed")
    ends = np.array([[0], [255 if kind == "uint8" else 1023]], np.int32)
    preparation = Preparation((3072,), kind, *ends, (0, 255))
    if spectrum:
        preparation = choose_preparation(noise_windows((3072,), kind), spectrum=128)
    preparation = replace(preparation, trigger=trigger)
    encoder = encoder_for(preparation, 6)
    library, build = tmp_path / "libraries/d6", tmp_path / "build"
    write_device_folder(encoder, library)
    build.mkdir()
    call(
        *("arduino-builder", "-fqbn", "arduino:avr:uno", "-warnings", "all"),
        *("-hardware", ARDUINO, "-hardware", "/usr/share/arduino-builder", "-tools", "/usr/bin"),
        *("-prefs", "compiler.cpp.extra_flags=-DDECIMAL_DIG=9"),  # Debian's core needs it
        *("-libraries", library.parent, "-build-path", build),
        library / "examples/SerialSensor/SerialSensor.ino",
    )
    sizes = call("avr-size", build / "SerialSensor.ino.elf").splitlines()[1]
    flash, data, bss = map(int, sizes.split()[:3])
    assert preparation.m * 6 < flash < 32_256 and data + bss < 512 + preparation.costs.ram_bytes


# Stands in for an Arduino core whose pin sweeps its whole range, 16 steps a sample.
CORE = """
#include <cstdint>
#include <cstdio>
static int bits = BITS, step;
static const int A0 = 0;
static int analogRead(int) { return (step++ << bits) / 16 + (1 << bits) / 16 - 1; }
#ifdef ARDUINO_ARCH_ESP32
static void analogReadResolution(int wanted) { bits = wanted; }
#endif
static void delay(int) {}
static struct {
    void begin(long) {}
    void write(uint8_t byte) { std::putchar(byte); }
    void println(const char *text) { std::puts(text); }
} Serial;
#include "examples/SerialSensor/SerialSensor.ino"
int main() { setup(); loop(); }
"""


@pytest.mark.parametrize(("architecture", "bits"), [("AVR", 10), ("ESP32", 12), ("ESP32", 13)])
def test_the_sketch_maps_the_whole_range_of_the_pin_to_bytes(architecture, bits, tmp_path):
    need("g++")
    encoder = random_encoder(16, 4)
    write_device_folder(encoder, tmp_path)
    (tmp_path / "core.cpp").write_text(CORE)
    flags = [f"-DARDUINO_ARCH_{architecture}", f"-DBITS={bits}", "-Isrc"]
    call("g++", *flags, "core.cpp", *tmp_path.glob("src/*.c"), "-o", "sketch", cwd=tmp_path)
    payload = encoder.payloads([np.arange(15, 256, 16)]).tobytes()
    assert call(tmp_path / "sketch") == serial_frame(build_packet(encoder.tag, 0, payload))


# Stands in for the commands that ESP-IDF and Zephyr give to a folder that they take in.
SDK = """
cmake_minimum_required(VERSION 3.13)
project(sdk NONE)
function(report)
    foreach(path ${ARGN})
        get_filename_component(path ${path} ABSOLUTE)
        file(APPEND ${CMAKE_BINARY_DIR}/paths "${path}\\n")
    endforeach()
endfunction()
function(idf_component_register)
    cmake_parse_arguments(the "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
    report(${the_SRCS} ${the_INCLUDE_DIRS})
endfunction()
function(zephyr_library_named name)
endfunction()
function(zephyr_library_sources)
    report(${ARGN})
endfunction()
function(zephyr_include_directories)
    report(${ARGN})
endfunction()
set(ESP_PLATFORM 1)
set(COMPONENT_DIR ${CMAKE_CURRENT_SOURCE_DIR}/d6)
add_subdirectory(d6)
add_subdirectory(d6/zephyr)
"""


def test_esp_idf_and_zephyr_are_given_every_source_and_the_headers(tmp_path):
    need("cmake")
    write_device_folder(random_encoder(16, 6), tmp_path / "d6")
    (tmp_path / "CMakeLists.txt").write_text(SDK)
    call("cmake", "-S", tmp_path, "-B", tmp_path / "build")
    wanted = [*sorted(tmp_path.glob("d6/src/*.c")), tmp_path / "d6/src"]
    assert (tmp_path / "build/paths").read_text().splitlines() == 2 * list(map(str, wanted))
    module = (tmp_path / "d6/zephyr/module.yml").read_text()
    assert module == "name: fewbytes_d6\nbuild:\n  cmake: zephyr\n"
