"""The structs and functions of <levin/*.h> that this package uses, under the headers' names.

A struct that only the library fills is declared up to the last field that is read here.
"""

import ctypes
import functools
import os
import shutil
from ctypes import CFUNCTYPE, POINTER, Structure, c_char, c_char_p, c_double, c_void_p
from ctypes import c_int32 as i32
from ctypes import c_int64 as i64
from ctypes import c_uint16 as u16
from ctypes import c_uint32 as u32
from ctypes import c_uint64 as u64
from pathlib import Path

from levin._errors import LevinError

OK, FAILED, INVALID, UNSUPPORTED, STOPPED = 0, 1, 2, 3, 7
F32, I32, U8, I64, BOOL, BF16 = 1, 3, 4, 5, 6, 7
MAX_RANK = 6
KIND_DATA, KIND_LOGGER, KIND_CALLBACK, KIND_SCHEDULE = 8, 9, 10, 13
PART_TRAIN, PART_VALIDATION, PART_TEST, PART_PREDICT = range(4)
EVENT_START, EVENT_STEP_END, EVENT_PASS_BEGIN, EVENT_PASS_END, EVENT_EPOCH_END, EVENT_END = 1, 3, 5, 7, 8, 10
TRAINER_VERBOSE, TRAINER_FORGET_WEIGHTS = 1, 2
DATASET_EQUAL_SHARES = 4
SCHEDULE_SETS_MOMENTUM = 2


class Error(Structure):
    _fields_ = [("message", c_char * 1024)]


class Bytes(Structure):
    _fields_ = [("data", c_void_p), ("size", u64)]


class Sink(Structure):
    _fields_ = [("context", c_void_p), ("write", CFUNCTYPE(i32, c_void_p, c_char_p, u64, POINTER(Error)))]


class Tensor(Structure):
    _fields_ = [
        ("data", c_void_p), ("type", i32), ("rank", i32), ("shape", i64 * MAX_RANK), ("strides", i64 * MAX_RANK),
        ("on_device", i32), ("reserved", i32),
    ]  # fmt: skip


class Run(Structure):
    _fields_ = [
        ("struct_size", u32), ("command", i32), ("rank", i32), ("world_size", i32), ("local_rank", i32),
        ("local_size", i32), ("node_rank", i32), ("device", i32), ("threads", i32), ("crowded", i32), ("tracing", i32),
        ("has_loggers", i32), ("timeout", c_double), ("accelerator", c_char_p), ("directory", c_char_p), ("step", i64),
        ("epoch", i64),
    ]  # fmt: skip


class Host(Structure):
    _fields_ = [
        ("struct_size", u32), ("abi_minor", u32), ("user", c_void_p), ("run", POINTER(Run)), ("option", c_void_p),
        ("run_option", c_void_p), ("set_option", c_void_p), ("say", c_void_p), ("check", c_void_p), ("trace", c_void_p),
        ("log", c_void_p), ("metric", CFUNCTYPE(i32, c_void_p, c_char_p, POINTER(c_double))),
    ]  # fmt: skip


class Identity(Structure):
    _fields_ = [
        ("abi_major", u16), ("abi_minor", u16), ("kind", i32), ("priority", i32), ("name", c_char * 32),
        ("aliases", c_char * 64), ("version", c_char * 16), ("summary", c_char * 128),
    ]  # fmt: skip


# Without `create`, a plugin's `self` is its host.
Self = POINTER(Host)


class Plugin(Structure):
    _fields_ = [
        ("struct_size", u32), ("option_count", u32), ("options", c_void_p), ("table", c_void_p), ("probe", c_void_p),
        ("create", c_void_p), ("destroy", c_void_p),
        ("save_state", CFUNCTYPE(i32, Self, POINTER(Sink), POINTER(Error))),
        ("load_state", CFUNCTYPE(i32, Self, Bytes, POINTER(Error))),
        ("get_extension", c_void_p),
    ]  # fmt: skip


class Schema(Structure):
    _fields_ = [("input", Tensor), ("target", Tensor), ("vocabulary", i64), ("classes", i64)]


class Field(Structure):
    _fields_ = [
        ("name", c_char * 64), ("type", i32), ("rank", i32), ("shape", i64 * MAX_RANK), ("variable_axes", u32),
        ("reserved", u32),
    ]  # fmt: skip


class DataRequest(Structure):
    _fields_ = [("struct_size", u32), ("part", i32)]


class Dataset(Structure):
    _fields_ = [
        ("struct_size", u32), ("count", i64), ("schema", Schema), ("fingerprint", u64), ("handle", c_void_p),
        ("flags", u32), ("reserved", u32), ("checksum", u64), ("fields", POINTER(Field)), ("columns", c_void_p),
        ("field_count", u32), ("column_count", u32),
    ]  # fmt: skip


class Batch(Structure):
    _fields_ = [
        ("struct_size", u32), ("count", i64), ("indices", POINTER(i64)), ("random_key", u64), ("epoch", i64),
        ("inputs", c_void_p), ("targets", c_void_p), ("fields", POINTER(c_void_p)),
    ]  # fmt: skip


class Data(Structure):
    _fields_ = [
        ("struct_size", u32), ("recognise", c_void_p),
        ("open", CFUNCTYPE(i32, Self, POINTER(DataRequest), POINTER(Dataset), POINTER(Error))),
        ("fill", CFUNCTYPE(i32, Self, c_void_p, POINTER(Batch), POINTER(Error))),
        ("class_name", c_void_p), ("restore_targets", c_void_p),
    ]  # fmt: skip


class Event(Structure):
    _fields_ = [
        ("struct_size", u32), ("kind", i32), ("part", i32), ("batch", i64), ("batches", i64), ("samples", i64),
        ("loss", c_double),
    ]  # fmt: skip


class Callback(Structure):
    _fields_ = [
        ("struct_size", u32), ("check", c_void_p), ("event", CFUNCTYPE(i32, Self, POINTER(Event), POINTER(Error))),
        ("span", c_void_p),
    ]  # fmt: skip


class SchedulePoint(Structure):
    _fields_ = [
        ("struct_size", u32), ("position", i64), ("length", i64), ("base_rate", c_double), ("rate", c_double),
        ("momentum", c_double),
    ]  # fmt: skip


class Schedule(Structure):
    _fields_ = [
        ("struct_size", u32), ("flags", CFUNCTYPE(u32, Self)),
        ("evaluate", CFUNCTYPE(None, Self, POINTER(SchedulePoint))),
        ("event", CFUNCTYPE(i32, Self, POINTER(Event), POINTER(Error))),
    ]  # fmt: skip


class Metric(Structure):
    _fields_ = [("name", c_char_p), ("value", c_double), ("weight", c_double)]


class Record(Structure):
    _fields_ = [("struct_size", u32), ("count", u32), ("metrics", POINTER(Metric)), ("step", i64), ("epoch", i64)]


class Logger(Structure):
    _fields_ = [
        ("struct_size", u32), ("open", CFUNCTYPE(i32, Self, POINTER(Error))),
        ("write", CFUNCTYPE(i32, Self, POINTER(Record), POINTER(Error))),
        ("flush", CFUNCTYPE(i32, Self, POINTER(Error))),
    ]  # fmt: skip


class Outcome(Structure):
    _fields_ = [
        ("struct_size", u32), ("rank", i32), ("world_size", i32), ("local_rank", i32), ("node_rank", i32),
        ("exit_status", i32), ("silent", i32), ("strategy", c_char_p), ("environment", c_char_p),
        ("accelerator", c_char_p), ("collective", c_char_p), ("device", c_char_p), ("global_step", i64),
        ("run_dir", c_char_p), ("checkpoint", c_char_p), ("text", c_char_p), ("json", c_char_p),
    ]  # fmt: skip


Fork = CFUNCTYPE(i32)


def _find() -> str:
    if given := os.environ.get("LEVIN_LIBRARY"):
        return given
    if command := shutil.which("levin"):
        prefix = Path(command).resolve().parent.parent
        # The last is the layout of a build that is not installed.
        for pattern in ("lib*/liblevin.so.1", "lib/*-linux-*/liblevin.so.1", "lib/.libs/liblevin.so.1"):
            if found := next(prefix.glob(pattern), None):
                return str(found)
    return "liblevin.so.1"


@functools.cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(_find())
        loaded.levin_set_fork.restype = None
    except (OSError, AttributeError) as error:
        raise LevinError(
            f"cannot load Levin 1.1 or later ({error}). Put its `levin` command on the PATH, or set LEVIN_LIBRARY to "
            "its liblevin.so.1."
        ) from None
    loaded.levin_trainer_destroy.restype = None
    loaded.levin_trainer_outcome.restype = POINTER(Outcome)
    loaded.levin_trainer_parameter.restype = c_char_p
    return loaded
