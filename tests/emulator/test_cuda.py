"""The emulator gives known answers to PTX written by hand, and reports what a GPU would get silently wrong."""

import ctypes
from dataclasses import astuple

import numpy as np
import pytest

from tests import emulator

pytestmark = pytest.mark.skipif(not emulator.can_build(), reason="the emulator needs x86-64 Linux and g++")

# %r1 is the thread's number in the grid, %f1 its input, and %f2 what it stores.
KERNEL = """
.version 7.6
.target sm_80
.address_size 64
.visible .entry kernel(.param .u64 source, .param .u64 result)
{{
    .reg .pred %p<2>;
    .reg .b32 %r<8>;
    .reg .f32 %f<4>;
    .reg .b64 %rd<10>;
    .shared .align 4 .b8 tile[8192];
    ld.param.u64 %rd1, [source];
    ld.param.u64 %rd2, [result];
    mov.u32 %r2, %tid.x;
    mov.u32 %r3, %ctaid.x;
    mad.lo.s32 %r1, %r3, 64, %r2;
    mul.wide.u32 %rd3, %r1, 4;
    add.s64 %rd4, %rd1, %rd3;
    ld.global.f32 %f1, [%rd4];
    {body}
    add.s64 %rd5, %rd2, %rd3;
    st.global.f32 [%rd5], %f2;
    ret;
}}
"""
MIRROR = """
    mov.u64 %rd6, tile;
    mul.wide.u32 %rd7, %r2, {stride};
    add.s64 %rd7, %rd6, %rd7;
    st.shared.f32 [%rd7], %f1;
    bar.sync 0;
    sub.s32 %r4, 63, %r2;
    mul.wide.u32 %rd8, %r4, {stride};
    add.s64 %rd8, %rd6, %rd8;
    ld.shared.f32 %f2, [%rd8];
"""
NEIGHBOUR = "mov.b32 %r4, %f1; shfl.sync.bfly.b32 %r5, %r4, 1, 31, -1; mov.b32 %f2, %r5;"
DIVERGENT_LOOP = """
    mov.f32 %f2, 0f00000000;
    and.b32 %r4, %r1, 3;
$L__again:
    add.rn.f32 %f2, %f2, %f1;
    setp.gt.s32 %p1, %r4, 0;
    add.s32 %r4, %r4, -1;
    @%p1 bra $L__again;
"""
X = np.arange(128, dtype=np.float32) * np.float32(1.1) + np.float32(0.5)
SQUARES = X.astype(np.float64) ** 2


class Fault(Exception):
    pass


def run(body):
    """On two workgroups of 64 threads."""
    cuda = ctypes.CDLL(str(emulator.build("cuda")))

    def call(name, *arguments):
        if status := getattr(cuda, name)(*arguments):
            text = ctypes.c_char_p()
            cuda.cuGetErrorString(status, ctypes.byref(text))
            raise Fault(text.value.decode())

    context, module, function, source, result = (ctypes.c_void_p() for _ in range(5))
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadDataEx", ctypes.byref(module), KERNEL.format(body=body).encode())
    call("cuModuleGetFunction", ctypes.byref(function), module, b"kernel")
    for buffer in (source, result):
        call("cuMemAlloc", ctypes.byref(buffer), ctypes.c_size_t(X.nbytes))
    ctypes.memmove(source, X.ctypes.data, X.nbytes)
    parameters = (ctypes.c_void_p * 2)(ctypes.addressof(source), ctypes.addressof(result))
    call("cuLaunchKernel", function, 2, 1, 1, 64, 1, 1, 0, None, parameters, None)
    return np.frombuffer(ctypes.string_at(result, X.nbytes), np.float32)


@pytest.mark.parametrize(
    "body, expected",
    [
        ("mul.rn.f32 %f3, %f1, %f1; neg.f32 %f3, %f3; fma.rn.f32 %f2, %f1, %f1, %f3;", SQUARES - X * X),
        ("cvt.rni.f32.f32 %f2, %f1;", np.rint(X)),
        ("sub.s32 %r4, %r1, 70; div.s32 %r4, %r4, 8; cvt.rn.f32.s32 %f2, %r4;", np.trunc(np.arange(-70, 58) / 8)),
        (NEIGHBOUR, X.reshape(-1, 2)[:, ::-1].ravel()),
        (MIRROR.format(stride=4), X.reshape(2, -1)[:, ::-1].ravel()),
        (DIVERGENT_LOOP, np.cumsum([X] * 4, axis=0)[np.arange(128) % 4, np.arange(128)]),
    ],
    ids=["fused multiply-add", "rounding", "division", "shuffle", "shared memory", "divergent loop"],
)
def test_known_answers(body, expected):
    np.testing.assert_array_equal(run(body), expected)


@pytest.mark.parametrize(
    "body, message",
    [
        ("frobnicate.f32 %f2, %f1;", "frobnicate"),
        ("add.wrongly.f32 %f2, %f1, %f1;", "wrongly"),
        (MIRROR.format(stride=4).replace("bar.sync 0;", ""), "barrier"),
        ("ld.global.f32 %f2, [%rd4+64];", "outside"),
        ("ld.global.f32 %f2, [%rd4+2];", "align"),
        (f"setp.gt.s32 %p1, %r2, 8; @%p1 bra $L__over; {NEIGHBOUR} $L__over: bar.sync 0;", "some lanes"),
    ],
    ids=["unknown instruction", "unknown modifier", "removed barrier", "overread", "misaligned", "divergent shuffle"],
)
def test_faults_are_errors(body, message):
    with pytest.raises(Fault, match=message):
        run(body)


@pytest.mark.parametrize("stride, conflicts", [(4, 0), (8, 8), (128, 8 * 31)])
def test_sectors_and_bank_conflicts_are_counted(stride, conflicts):
    with emulator.recording() as commands:
        run(MIRROR.format(stride=stride))
    assert [astuple(command)[:6] for command in commands] == [
        ("launch", "kernel", 2, 64, 2 * X.nbytes // 32, conflicts)
    ]
