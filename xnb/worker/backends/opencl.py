"""Enough OpenCL to run SPIR-V on the CPU, on host memory in place.

This uses ctypes because a worker may count on nothing but torch, Triton and NumPy.
"""

from __future__ import annotations

import ctypes
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

_DEVICE_TYPE_CPU, _DEVICE_NAME = 2, 0x102B
_BINARY_SIZES, _BINARIES, _BUILD_LOG, _NUM_ARGS = 0x1165, 0x1166, 0x1183, 0x1191


class OpenCL:
    def __init__(self, library: str) -> None:
        self._library = ctypes.CDLL(library)
        platform, self._device = c_void_p(), c_void_p()
        self._call("clGetPlatformIDs", 1, byref(platform), None)
        cpu = c_uint64(_DEVICE_TYPE_CPU)
        self._call("clGetDeviceIDs", platform, cpu, 1, byref(self._device), None)
        self._devices = (1, byref(self._device))
        self._context = self._create("clCreateContext", None, *self._devices, None, None)
        self._queue = self._create(
            "clCreateCommandQueueWithProperties", self._context, self._device, None
        )
        self.device_name = self._text("clGetDeviceInfo", self._device, _DEVICE_NAME)

    def _call(self, name: str, *arguments: Any) -> None:
        if code := self._library[name](*arguments):
            raise RuntimeError(f"OpenCL's {name} failed with code {code}")

    def _create(self, name: str, *arguments: Any) -> c_void_p:
        function, code = self._library[name], c_int()
        function.restype = c_void_p
        handle = function(*arguments, byref(code))
        if code.value:
            raise RuntimeError(f"OpenCL's {name} failed with code {code.value}")
        return c_void_p(handle)

    def _text(self, name: str, *arguments: Any) -> str:
        size = c_size_t()
        self._call(name, *arguments, c_size_t(0), None, byref(size))
        text = ctypes.create_string_buffer(size.value + 1)
        self._call(name, *arguments, size, text, None)
        return text.value.decode(errors="replace").strip()

    def _build(self, program: c_void_p) -> c_void_p:
        if self._library.clBuildProgram(program, *self._devices, b"", None, None):
            log = self._text("clGetProgramBuildInfo", program, self._device, _BUILD_LOG)
            raise RuntimeError(f"The OpenCL runtime for CPUs could not build the kernel:\n{log}")
        return program

    def build_spirv(self, spirv: bytes) -> c_void_p:
        size = c_size_t(len(spirv))
        return self._build(self._create("clCreateProgramWithIL", self._context, spirv, size))

    def load_binary(self, binary: bytes) -> c_void_p:
        content = (byref(c_size_t(len(binary))), byref(ctypes.c_char_p(binary)), None)
        return self._build(
            self._create("clCreateProgramWithBinary", self._context, *self._devices, *content)
        )

    def binary_of(self, program: c_void_p) -> bytes:
        size = c_size_t()
        self._call("clGetProgramInfo", program, _BINARY_SIZES, c_size_t(8), byref(size), None)
        binary = ctypes.create_string_buffer(size.value)
        address = c_void_p(ctypes.addressof(binary))
        self._call("clGetProgramInfo", program, _BINARIES, c_size_t(8), byref(address), None)
        return binary.raw

    def kernel(self, program: c_void_p, name: str) -> c_void_p:
        return self._create("clCreateKernel", program, name.encode())

    def run(
        self,
        kernel: c_void_p,
        arguments: list[int | bytes],
        grid: tuple[int, ...],
        threads: int,
        shared_bytes: int,
    ) -> None:
        """Run a kernel. An int among the arguments is an address, and bytes are a scalar."""
        count = c_uint()
        self._call("clGetKernelInfo", kernel, _NUM_ARGS, c_size_t(4), byref(count), None)
        # Newer Tritons add scratch pointers. Shared memory, if it is passed, comes last.
        extra = count.value - len(arguments)
        if shared_bytes and extra:
            extra -= 1
            self._call("clSetKernelArg", kernel, count.value - 1, c_size_t(shared_bytes), None)
        for index, argument in enumerate([*arguments, *[0] * extra]):
            if isinstance(argument, bytes):
                self._call("clSetKernelArg", kernel, index, c_size_t(len(argument)), argument)
            else:
                self._call("clSetKernelArgSVMPointer", kernel, index, c_void_p(argument))
        sizes = c_size_t * 3
        shape = (sizes(grid[0] * threads, grid[1], grid[2]), sizes(threads, 1, 1))
        self._call("clEnqueueNDRangeKernel", self._queue, kernel, 3, None, *shape, 0, None, None)
        self._call("clFinish", self._queue)
