"""Puts every NumPy array against a page that cannot be touched, so that a stray access kills.

A kernel's own arrays are NumPy's too, and none is then kept on the stack. To run a generator so:

    python -m tests.backends.kernel.guard_pages end tests.generator.test_stores 500
"""

import ctypes
import mmap
import runpy
import string
import sys

from numpy._core import _multiarray_umath

from tostatic.backends.kernel import machine, memory
from tostatic.base import numpy_internals

# A block is a page that holds its length, a closed page, the data's pages, and a closed page.
ALLOCATOR = """
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @mprotect(ptr, i64, i32)
declare i32 @munmap(ptr, i64)
declare ptr @memcpy(ptr, ptr, i64)

define ptr @allocate(ptr %context, i64 %size) {
  %more = add i64 %size, $last
  %pages = and i64 %more, -$page
  %whole = add i64 %pages, $three
  %block = call ptr @mmap(ptr null, i64 %whole, i32 3, i32 $flags, i32 -1, i64 0)
  %number = ptrtoint ptr %block to i64
  %has_failed = icmp eq i64 %number, -1
  br i1 %has_failed, label %failed, label %made
failed:
  ret ptr null
made:
  store i64 %size, ptr %block
  %before = getelementptr i8, ptr %block, i64 $page
  %start = getelementptr i8, ptr %before, i64 $page
  %after = getelementptr i8, ptr %start, i64 %pages
  call i32 @mprotect(ptr %before, i64 $page, i32 0)
  call i32 @mprotect(ptr %after, i64 $page, i32 0)
  %spare = sub i64 %pages, %size
  %skipped = mul i64 %spare, $at_end
  %data = getelementptr i8, ptr %start, i64 %skipped
  ret ptr %data
}

define ptr @clear(ptr %context, i64 %count, i64 %each) {
  %size = mul i64 %count, %each
  %data = call ptr @allocate(ptr null, i64 %size)
  ret ptr %data
}

define ptr @block_of(ptr %data) {
  %number = ptrtoint ptr %data to i64
  %start = and i64 %number, -$page
  %first = sub i64 %start, $two
  %block = inttoptr i64 %first to ptr
  ret ptr %block
}

define void @release(ptr %context, ptr %data, i64 %ignored) {
  %is_null = icmp eq ptr %data, null
  br i1 %is_null, label %nothing, label %unmap
nothing:
  ret void
unmap:
  %block = call ptr @block_of(ptr %data)
  %size = load i64, ptr %block
  %more = add i64 %size, $last
  %pages = and i64 %more, -$page
  %whole = add i64 %pages, $three
  call i32 @munmap(ptr %block, i64 %whole)
  ret void
}

define ptr @resize(ptr %context, ptr %old, i64 %size) {
  %new = call ptr @allocate(ptr null, i64 %size)
  %block = call ptr @block_of(ptr %old)
  %had = load i64, ptr %block
  %is_less = icmp slt i64 %had, %size
  %kept = select i1 %is_less, i64 %had, i64 %size
  call ptr @memcpy(ptr %new, ptr %old, i64 %kept)
  call void @release(ptr null, ptr %old, i64 0)
  ret ptr %new
}
"""
SET_HANDLER = 304  # Its place in the table of NumPy's C interface.


class Handler(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("table", ctypes.c_size_t * 5),
    ]


def install(side):
    """For the rest of the process. side: the "start" or the "end" of each array is guarded."""
    page, flags = mmap.PAGESIZE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    sizes = {"page": page, "last": page - 1, "two": 2 * page, "three": 3 * page}
    at_end = ["start", "end"].index(side)
    loaded = machine.load(string.Template(ALLOCATOR).substitute(sizes, flags=flags, at_end=at_end))
    handler = Handler(
        b"guard pages", 1, (0, *map(loaded.address, ["allocate", "clear", "resize", "release"]))
    )
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    capsule = make(("PyCapsule_New", ctypes.pythonapi))(
        ctypes.addressof(handler), name := b"mem_handler", None
    )
    table = numpy_internals._words_of(_multiarray_umath._ARRAY_API, None, SET_HANDLER + 1)
    ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(table[SET_HANDLER])(capsule)
    # Arrays are freed until the very end of the process.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((loaded, handler, name)))
    memory._SMALL = -1


if __name__ == "__main__":
    install(sys.argv[1])
    sys.argv = sys.argv[2:]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
