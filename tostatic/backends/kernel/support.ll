; What kernels share: the way in from XLA, and all that they ask of Python and NumPy.
; `machine.py` fills in each $name. A function that needs the GIL takes it, and most keep it,
; because a loop that gave it up on each trip would wait for any busy thread each time.

; The Python list of the call, the GIL's state and whether it is held, when it was last offered to
; other threads, the first exception, XLA's frame, the flag for Ctrl-C, the interrupts heard, and
; the latest lease, which only `draws.ll` reads.
; A thread of the pool has a run of its own, whose flag is what the caller's has heard.
%run = type { ptr, i32, i1, i64, ptr, ptr, ptr, i32, ptr }
; The address of the data, the array, and one more than the bytes that may be used again.
%slot = type { ptr, ptr, i64 }
; The public fields of a list and of a NumPy array, and the start of a dtype.
%list = type { [$header x i8], i64, ptr }
%array = type { [$header x i8], ptr, i32, ptr, ptr, ptr, ptr }
%dtype = type { [$header x i8], ptr, i8, i8, i8, i8, i32, i64, i64 }
; From XLA's `c_api.h`: a call frame up to its arguments, a buffer, and the request for metadata.
%frame = type { i64, ptr, ptr, ptr, i32, { i64, ptr, i64, ptr, ptr } }
%buffer = type { i64, ptr, i32, ptr }
%extension = type { i64, i32, ptr, ptr }
%metadata = type { i64, { i64, ptr, i32, i32 }, i32 }

@PyArray_Type = external global i8
@tostatic_float_modes = external global i8
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_NormalizeException(ptr, ptr, ptr)
declare i32 @PyList_Append(ptr, ptr)
declare ptr @PyList_New(i64)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyArray_Empty(i32, ptr, ptr, i32)
declare ptr @PyArray_Zeros(i32, ptr, ptr, i32)
declare ptr @PyArray_NewCopy(ptr, i32)
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare ptr @PyArray_Resize(ptr, ptr, i32, i32)
declare ptr @PyArray_Scalar(ptr, ptr, ptr)
declare i64 @PyArray_Size(ptr)
declare i32 @clock_gettime(i32, ptr)
declare i32 @fegetenv(ptr)
declare i32 @fesetenv(ptr)
declare i32 @memcmp(ptr, ptr, i64)
declare ptr @memmove(ptr, ptr, i64)

; The data of a handler's argument; or null, once it has answered a request for metadata.
define internal ptr @argument(ptr %frame) {
  %extension.at = getelementptr %frame, ptr %frame, i32 0, i32 1
  %extension = load ptr, ptr %extension.at
  %has_extension = icmp ne ptr %extension, null
  br i1 %has_extension, label %extended, label %given
extended:
  %type.at = getelementptr %extension, ptr %extension, i32 0, i32 1
  %type = load i32, ptr %type.at
  %is_asking = icmp eq i32 %type, 1
  br i1 %is_asking, label %answer, label %given
answer:
  %metadata.at = getelementptr %extension, ptr %extension, i32 0, i32 3
  %metadata = load ptr, ptr %metadata.at
  %version = getelementptr %metadata, ptr %metadata, i32 0, i32 1
  store { i64, ptr, i32, i32 } { i64 24, ptr null, i32 0, i32 $ffi_minor }, ptr %version
  %traits = getelementptr %metadata, ptr %metadata, i32 0, i32 2
  store i32 0, ptr %traits
  ret ptr null
given:
  %args.at = getelementptr %frame, ptr %frame, i32 0, i32 5, i32 4
  %args = load ptr, ptr %args.at
  %buffer = load ptr, ptr %args
  %data.at = getelementptr %buffer, ptr %buffer, i32 0, i32 3
  %data = load ptr, ptr %data.at
  ret ptr %data
}

; XLA's handler. Its argument holds the address of a Python list, whose last item is the call.
; XLA has subnormals flushed to zero, and NumPy does not.
define ptr @tostatic_handler(ptr %frame) {
  %run = alloca %run
  %modes = alloca [$modes_size x i8], align 16
  %data = call ptr @argument(ptr %frame)
  %is_answered = icmp eq ptr %data, null
  br i1 %is_answered, label %answered, label %launch
answered:
  ret ptr null
launch:
  %calls = load ptr, ptr %data, align 4
  %count.at = getelementptr %list, ptr %calls, i32 0, i32 1
  %count = load i64, ptr %count.at
  %last = sub i64 %count, 1
  %call = call ptr @item(ptr %calls, i64 %last)
  store %run zeroinitializer, ptr %run
  store ptr %call, ptr %run
  %frame.at = getelementptr %run, ptr %run, i32 0, i32 5
  store ptr %frame, ptr %frame.at
  %flag = call ptr @tostatic_data(ptr %run, ptr %call, i64 1)
  %flag.at = getelementptr %run, ptr %run, i32 0, i32 6
  store ptr %flag, ptr %flag.at
  %table = call ptr @tostatic_data(ptr %run, ptr %call, i64 0)
  %kernel = load ptr, ptr %table
  call i32 @fegetenv(ptr %modes)
  call i32 @fesetenv(ptr @tostatic_float_modes)
  call void %kernel(ptr %run, ptr %call, ptr %table)
  call i32 @fesetenv(ptr %modes)
  ret ptr null
}

; The GIL, and exceptions

define internal i1 @hold(ptr %run) {
  %held.at = getelementptr %run, ptr %run, i32 0, i32 2
  %was_held = load i1, ptr %held.at
  br i1 %was_held, label %done, label %take
take:
  %state = call i32 @PyGILState_Ensure()
  %state.at = getelementptr %run, ptr %run, i32 0, i32 1
  store i32 %state, ptr %state.at
  store i1 true, ptr %held.at
  br label %done
done:
  call void @end_leases(ptr %run)
  ret i1 %was_held
}

define internal void @let_go_unless(ptr %run, i1 %keeps) {
  br i1 %keeps, label %done, label %give
give:
  call void @tostatic_let_go(ptr %run)
  br label %done
done:
  ret void
}

define void @tostatic_let_go(ptr %run) {
  %held.at = getelementptr %run, ptr %run, i32 0, i32 2
  %is_held = load i1, ptr %held.at
  br i1 %is_held, label %give, label %done
give:
  store i1 false, ptr %held.at
  %state.at = getelementptr %run, ptr %run, i32 0, i32 1
  %state = load i32, ptr %state.at
  call void @PyGILState_Release(i32 %state)
  br label %done
done:
  ret void
}

; Takes Python's present exception, if there is one, and keeps it if it is the run's first.
define internal void @note_error(ptr %run) {
  %type.at = alloca ptr
  %value.at = alloca ptr
  %trace.at = alloca ptr
  call void @PyErr_Fetch(ptr %type.at, ptr %value.at, ptr %trace.at)
  call void @PyErr_NormalizeException(ptr %type.at, ptr %value.at, ptr %trace.at)
  %type = load ptr, ptr %type.at
  %value = load ptr, ptr %value.at
  %trace = load ptr, ptr %trace.at
  %error.at = getelementptr %run, ptr %run, i32 0, i32 4
  %earlier = load ptr, ptr %error.at
  %is_first = icmp eq ptr %earlier, null
  %kept = select i1 %is_first, ptr %value, ptr %earlier
  %dropped = select i1 %is_first, ptr null, ptr %value
  store ptr %kept, ptr %error.at
  call void @Py_DecRef(ptr %type)
  call void @Py_DecRef(ptr %trace)
  call void @Py_DecRef(ptr %dropped)
  ret void
}

; Now and then it lets Python run its signal handlers, which set the flag or raise.
define internal void @listen(ptr %run) {
  %time = alloca { i64, i64 }
  call i32 @clock_gettime(i32 $clock, ptr %time)
  %parts = load { i64, i64 }, ptr %time
  %seconds = extractvalue { i64, i64 } %parts, 0
  %rest = extractvalue { i64, i64 } %parts, 1
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %rest
  %then.at = getelementptr %run, ptr %run, i32 0, i32 3
  %then = load i64, ptr %then.at
  %since = sub i64 %now, %then
  %is_late = icmp sgt i64 %since, 15000000
  %call = load ptr, ptr %run
  %is_caller = icmp ne ptr %call, null
  %is_due = and i1 %is_late, %is_caller
  br i1 %is_due, label %listen, label %done
listen:
  store i64 %now, ptr %then.at
  call i1 @hold(ptr %run)
  call i32 @PyErr_CheckSignals()
  call void @note_error(ptr %run)
  call void @tostatic_let_go(ptr %run)
  br label %done
done:
  %flag.at = getelementptr %run, ptr %run, i32 0, i32 6
  %flag = load ptr, ptr %flag.at
  %count = load atomic i32, ptr %flag monotonic, align 4
  %error.at = getelementptr %run, ptr %run, i32 0, i32 4
  %error = load ptr, ptr %error.at
  %has_raised = icmp ne ptr %error, null
  %heard = select i1 %has_raised, i32 2147483647, i32 %count
  %heard.at = getelementptr %run, ptr %run, i32 0, i32 7
  store atomic i32 %heard, ptr %heard.at monotonic, align 4
  ret void
}

; Whether a loop must stop.
define i1 @tostatic_poll(ptr %run, i64 %taken) {
  call void @listen(ptr %run)
  %heard.at = getelementptr %run, ptr %run, i32 0, i32 7
  %narrow = load i32, ptr %heard.at
  %heard = sext i32 %narrow to i64
  %stops = icmp sgt i64 %heard, %taken
  ret i1 %stops
}

; Reading lists of arrays, which needs no GIL while nobody else has the list

define internal ptr @item(ptr %list, i64 %position) {
  %items.at = getelementptr %list, ptr %list, i32 0, i32 2
  %items = load ptr, ptr %items.at
  %item.at = getelementptr ptr, ptr %items, i64 %position
  %item = load ptr, ptr %item.at
  ret ptr %item
}

define ptr @tostatic_item(ptr %run, ptr %list, i64 %position) {
  %item = call ptr @item(ptr %list, i64 %position)
  ret ptr %item
}

define ptr @tostatic_data(ptr %run, ptr %list, i64 %position) {
  %array = call ptr @item(ptr %list, i64 %position)
  %data.at = getelementptr %array, ptr %array, i32 0, i32 1
  %data = load ptr, ptr %data.at
  ret ptr %data
}

define i64 @tostatic_length(ptr %run, ptr %list, i64 %position, i64 %axis) {
  %array = call ptr @item(ptr %list, i64 %position)
  %dims.at = getelementptr %array, ptr %array, i32 0, i32 3
  %dims = load ptr, ptr %dims.at
  %length.at = getelementptr i64, ptr %dims, i64 %axis
  %length = load i64, ptr %length.at
  ret i64 %length
}

define internal i1 @has_shape(ptr %array, i64 %ndim, ptr %dims) {
  %own.at = getelementptr %array, ptr %array, i32 0, i32 2
  %narrow = load i32, ptr %own.at
  %own = sext i32 %narrow to i64
  %is_alike = icmp eq i64 %own, %ndim
  br i1 %is_alike, label %compare, label %no
compare:
  %lengths.at = getelementptr %array, ptr %array, i32 0, i32 3
  %lengths = load ptr, ptr %lengths.at
  %bytes = mul i64 %ndim, 8
  %order = call i32 @memcmp(ptr %lengths, ptr %dims, i64 %bytes)
  %is_equal = icmp eq i32 %order, 0
  ret i1 %is_equal
no:
  ret i1 false
}

; Whether an item of a list is an array that lies in memory just so.
define i1 @tostatic_fits(ptr %run, ptr %list, i64 %position, ptr %dtype, i64 %ndim, ptr %dims, ptr %strides) {
start:
  %array = call ptr @item(ptr %list, i64 %position)
  %is_shaped = call i1 @has_shape(ptr %array, i64 %ndim, ptr %dims)
  %own.at = getelementptr %array, ptr %array, i32 0, i32 6
  %own = load ptr, ptr %own.at
  %size.at = getelementptr %dtype, ptr %own, i32 0, i32 8
  %size = load i64, ptr %size.at
  %wanted.at = getelementptr %dtype, ptr %dtype, i32 0, i32 8
  %wanted = load i64, ptr %wanted.at
  %is_sized = icmp eq i64 %size, %wanted
  %steps.at = getelementptr %array, ptr %array, i32 0, i32 4
  %steps = load ptr, ptr %steps.at
  %is_alike = and i1 %is_shaped, %is_sized
  br i1 %is_alike, label %next, label %no
next:
  %axis = phi i64 [0, %start], [%following, %compare]
  %is_over = icmp eq i64 %axis, %ndim
  br i1 %is_over, label %yes, label %compare
compare:
  %following = add i64 %axis, 1
  %length.at = getelementptr i64, ptr %dims, i64 %axis
  %length = load i64, ptr %length.at
  %step.at = getelementptr i64, ptr %steps, i64 %axis
  %step = load i64, ptr %step.at
  %stride.at = getelementptr i64, ptr %strides, i64 %axis
  %stride = load i64, ptr %stride.at
  %is_short = icmp eq i64 %length, 1
  %is_equal = icmp eq i64 %step, %stride
  %agrees = or i1 %is_short, %is_equal
  br i1 %agrees, label %next, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; Slots

; It takes the reference to the array, which may be null.
define internal void @keep(ptr %slot, ptr %array, i64 %room) {
  %old.at = getelementptr %slot, ptr %slot, i32 0, i32 1
  %old = load ptr, ptr %old.at
  store %slot zeroinitializer, ptr %slot
  call void @Py_DecRef(ptr %old)
  %is_given = icmp ne ptr %array, null
  br i1 %is_given, label %note, label %done
note:
  %data.at = getelementptr %array, ptr %array, i32 0, i32 1
  %data = load ptr, ptr %data.at
  store ptr %data, ptr %slot
  store ptr %array, ptr %old.at
  %room.at = getelementptr %slot, ptr %slot, i32 0, i32 2
  store i64 %room, ptr %room.at
  br label %done
done:
  ret void
}

define i1 @tostatic_grow(ptr %run, ptr %slot, ptr %dtype, i64 %ndim, ptr %dims, i64 %bytes, i64 %clears) {
  %was_held = call i1 @hold(ptr %run)
  call void @keep(ptr %slot, ptr null, i64 0)
  %is_cleared = icmp ne i64 %clears, 0
  %make = select i1 %is_cleared, ptr @PyArray_Zeros, ptr @PyArray_Empty
  %narrow = trunc i64 %ndim to i32
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr %make(i32 %narrow, ptr %dims, ptr %dtype, i32 0)
  call void @note_error(ptr %run)
  %room = add i64 %bytes, 1
  call void @keep(ptr %slot, ptr %array, i64 %room)
  call void @let_go_unless(ptr %run, i1 %was_held)
  %has_grown = icmp ne ptr %array, null
  ret i1 %has_grown
}

; As `tostatic_grow`, for an array that keeps its first bytes and is zero after them.
define i1 @tostatic_extend(ptr %run, ptr %slot, ptr %dtype, i64 %ndim, ptr %dims, i64 %bytes, i64 %kept) {
  %new = alloca %slot
  store %slot zeroinitializer, ptr %new
  %has_grown = call i1 @tostatic_grow(ptr %run, ptr %new, ptr %dtype, i64 %ndim, ptr %dims, i64 %bytes, i64 1)
  br i1 %has_grown, label %copy, label %done
copy:
  %to = load ptr, ptr %new
  %from = load ptr, ptr %slot
  call ptr @memmove(ptr %to, ptr %from, i64 %kept)
  call void @tostatic_free(ptr %run, ptr %slot)
  %fields = load %slot, ptr %new
  store %slot %fields, ptr %slot
  br label %done
done:
  ret i1 %has_grown
}

define void @tostatic_free(ptr %run, ptr %slot) {
  %was_held = call i1 @hold(ptr %run)
  call void @keep(ptr %slot, ptr null, i64 0)
  call void @let_go_unless(ptr %run, i1 %was_held)
  ret void
}

; Keeps an item of a list of arrays.
define void @tostatic_take(ptr %run, ptr %slot, ptr %list, i64 %position) {
  %array = call ptr @item(ptr %list, i64 %position)
  call void @Py_IncRef(ptr %array)
  call void @keep(ptr %slot, ptr %array, i64 0)
  ret void
}

; Lists for Python. One that could not be made is null, and then the run has an exception.

define ptr @tostatic_new_list(ptr %run) {
  call i1 @hold(ptr %run)
  %list = call ptr @PyList_New(i64 0)
  call void @note_error(ptr %run)
  ret ptr %list
}

define void @tostatic_drop(ptr %run, ptr %object) {
  call void @Py_DecRef(ptr %object)
  ret void
}

define void @tostatic_push(ptr %run, ptr %list, ptr %object) {
  call i1 @hold(ptr %run)
  %has_list = icmp ne ptr %list, null
  %has_object = icmp ne ptr %object, null
  %has_both = and i1 %has_list, %has_object
  br i1 %has_both, label %append, label %done
append:
  call i32 @PyList_Append(ptr %list, ptr %object)
  br label %done
done:
  call void @note_error(ptr %run)
  ret void
}

define internal void @push_new(ptr %run, ptr %list, ptr %object) {
  call void @tostatic_push(ptr %run, ptr %list, ptr %object)
  call void @Py_DecRef(ptr %object)
  ret void
}

define void @tostatic_push_number(ptr %run, ptr %list, ptr %dtype, ptr %data) {
  call i1 @hold(ptr %run)
  %number = call ptr @PyArray_Scalar(ptr %data, ptr %dtype, ptr null)
  call void @push_new(ptr %run, ptr %list, ptr %number)
  ret void
}

define internal ptr @new_array(ptr %dtype, i64 %ndim, ptr %dims, ptr %strides, ptr %data, i32 %flags) {
  %narrow = trunc i64 %ndim to i32
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr @PyArray_NewFromDescr(ptr @PyArray_Type, ptr %dtype, i32 %narrow, ptr %dims, ptr %strides, ptr %data, i32 %flags, ptr null)
  ret ptr %array
}

; A view is marked as writeable, because some of NumPy's functions would copy it otherwise.
define void @tostatic_push_view(ptr %run, ptr %list, ptr %dtype, i64 %ndim, ptr %dims, ptr %strides, ptr %data, i64 %copies) {
  call i1 @hold(ptr %run)
  %view = call ptr @new_array(ptr %dtype, i64 %ndim, ptr %dims, ptr %strides, ptr %data, i32 1024)
  %is_made = icmp ne ptr %view, null
  %is_wanted = icmp ne i64 %copies, 0
  %is_copied = and i1 %is_made, %is_wanted
  br i1 %is_copied, label %copied, label %viewed
copied:
  %copy = call ptr @PyArray_NewCopy(ptr %view, i32 0)
  call void @push_new(ptr %run, ptr %list, ptr %copy)
  call void @Py_DecRef(ptr %view)
  ret void
viewed:
  call void @push_new(ptr %run, ptr %list, ptr %view)
  ret void
}

; Adds a slot's own array in this shape, if it has just this dtype and so many elements. Its data
; then stays where it is.
define i1 @tostatic_push_whole(ptr %run, ptr %list, ptr %slot, ptr %dtype, i64 %ndim, ptr %dims, i64 %count) {
  %shape = alloca { ptr, i32 }
  call i1 @hold(ptr %run)
  %array.at = getelementptr %slot, ptr %slot, i32 0, i32 1
  %array = load ptr, ptr %array.at
  %size = call i64 @PyArray_Size(ptr %array)
  %is_sized = icmp eq i64 %size, %count
  %own.at = getelementptr %array, ptr %array, i32 0, i32 6
  %own = load ptr, ptr %own.at
  %is_typed = icmp eq ptr %own, %dtype
  %is_whole = and i1 %is_sized, %is_typed
  br i1 %is_whole, label %push, label %done
push:
  %narrow = trunc i64 %ndim to i32
  %lengths = insertvalue { ptr, i32 } undef, ptr %dims, 0
  %both = insertvalue { ptr, i32 } %lengths, i32 %narrow, 1
  store { ptr, i32 } %both, ptr %shape
  %none = call ptr @PyArray_Resize(ptr %array, ptr %shape, i32 0, i32 0)
  call void @note_error(ptr %run)
  call void @Py_DecRef(ptr %none)
  call void @tostatic_push(ptr %run, ptr %list, ptr %array)
  br label %done
done:
  ret i1 %is_whole
}

; `function(list)`, or null if it raises. It takes the reference to the list.
define ptr @tostatic_call(ptr %run, ptr %function, ptr %list) {
start:
  %has_list = icmp ne ptr %list, null
  br i1 %has_list, label %call, label %done
call:
  %given = call ptr @PyObject_CallOneArg(ptr %function, ptr %list)
  call void @note_error(ptr %run)
  call void @Py_DecRef(ptr %list)
  br label %done
done:
  %result = phi ptr [null, %start], [%given, %call]
  ret ptr %result
}

; Empties the slots. The call's list then ends with the status, and any exception.
define void @tostatic_finish(ptr %run, ptr %slots, i64 %count, i64 %status) {
start:
  call i1 @hold(ptr %run)
  br label %next
next:
  %position = phi i64 [0, %start], [%following, %empty]
  %is_over = icmp eq i64 %position, %count
  br i1 %is_over, label %report, label %empty
empty:
  %slot = getelementptr %slot, ptr %slots, i64 %position
  call void @keep(ptr %slot, ptr null, i64 0)
  %following = add i64 %position, 1
  br label %next
report:
  %call = load ptr, ptr %run
  %number = call ptr @PyLong_FromLongLong(i64 %status)
  call void @push_new(ptr %run, ptr %call, ptr %number)
  %error.at = getelementptr %run, ptr %run, i32 0, i32 4
  %error = load ptr, ptr %error.at
  call void @push_new(ptr %run, ptr %call, ptr %error)
  call void @tostatic_let_go(ptr %run)
  ret void
}

; Threads. A job is a function of a context, a chunk's number and a run; the context; the number of
; chunks; how many are taken, taken from the end, and done; who still holds the job; and the flag.
%job = type { ptr, ptr, i64, i64, i64, i64, i64, ptr }
; XLA's functions, as far as those of its pool of threads, and the arguments of these.
%api = type { i64, ptr, { i64, ptr, i32, i32 }, ptr, [13 x ptr] }
%request = type { i64, ptr, ptr, ptr, ptr }
declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @sched_yield()

; Whether XLA's function at this position went well.
define internal i1 @ask_pool(ptr %run, i64 %position, ptr %first, ptr %second) {
  %request = alloca %request
  %frame.at = getelementptr %run, ptr %run, i32 0, i32 5
  %frame = load ptr, ptr %frame.at
  %api.at = getelementptr %frame, ptr %frame, i32 0, i32 2
  %api = load ptr, ptr %api.at
  %context.at = getelementptr %frame, ptr %frame, i32 0, i32 3
  %context = load ptr, ptr %context.at
  %a = insertvalue %request { i64 40, ptr null, ptr null, ptr null, ptr null }, ptr %context, 2
  %b = insertvalue %request %a, ptr %first, 3
  %c = insertvalue %request %b, ptr %second, 4
  store %request %c, ptr %request
  %function.at = getelementptr %api, ptr %api, i32 0, i32 4, i64 %position
  %function = load ptr, ptr %function.at
  %error = call ptr %function(ptr %request)
  %is_well = icmp eq ptr %error, null
  ret i1 %is_well
}

; The caller's thread takes chunks from the start and the others from the end, so that a core meets
; the same memory in one loop after another.
define internal void @take_chunks(ptr %job, ptr %run, i1 %is_first) {
start:
  %fields = load { ptr, ptr, i64 }, ptr %job
  %function = extractvalue { ptr, ptr, i64 } %fields, 0
  %context = extractvalue { ptr, ptr, i64 } %fields, 1
  %count = extractvalue { ptr, ptr, i64 } %fields, 2
  %taken.at = getelementptr %job, ptr %job, i32 0, i32 3
  %back.at = getelementptr %job, ptr %job, i32 0, i32 4
  %done.at = getelementptr %job, ptr %job, i32 0, i32 5
  %step = select i1 %is_first, i64 0, i64 1
  br label %next
next:
  %front = phi i64 [0, %start], [%following, %work]
  %ticket = atomicrmw add ptr %taken.at, i64 1 monotonic
  %is_left = icmp slt i64 %ticket, %count
  br i1 %is_left, label %work, label %done
work:
  %back = atomicrmw add ptr %back.at, i64 %step monotonic
  %past = sub i64 %count, %back
  %last = sub i64 %past, 1
  %number = select i1 %is_first, i64 %front, i64 %last
  call void %function(ptr %context, i64 %number, ptr %run)
  atomicrmw add ptr %done.at, i64 1 release
  %following = add i64 %front, 1
  br label %next
done:
  ret void
}

define internal void @leave_job(ptr %job) {
  %holders.at = getelementptr %job, ptr %job, i32 0, i32 6
  %holders = atomicrmw sub ptr %holders.at, i64 1 acq_rel
  %is_last = icmp eq i64 %holders, 1
  %freed = select i1 %is_last, ptr %job, ptr null
  call void @free(ptr %freed)
  ret void
}

; It may start long after the job is done, so it reaches nothing else until it has a chunk.
define internal void @help(ptr %job) {
  %modes = alloca [$modes_size x i8], align 16
  %run = alloca %run
  store %run zeroinitializer, ptr %run
  %flag.at = getelementptr %job, ptr %job, i32 0, i32 7
  %flag = load ptr, ptr %flag.at
  %own.at = getelementptr %run, ptr %run, i32 0, i32 6
  store ptr %flag, ptr %own.at
  call i32 @fegetenv(ptr %modes)
  call i32 @fesetenv(ptr @tostatic_float_modes)
  call void @take_chunks(ptr %job, ptr %run, i1 false)
  call i32 @fesetenv(ptr %modes)
  call void @leave_job(ptr %job)
  ret void
}

; listens: the chunks look for Ctrl-C, so the wait for them must do so too.
define void @tostatic_share(ptr %run, ptr %function, ptr %context, i64 %count, i1 %listens) {
start:
  %threads.at = alloca i64
  %is_one = icmp eq i64 %count, 1
  br i1 %is_one, label %whole, label %ask
whole:
  call void %function(ptr %context, i64 0, ptr %run)
  ret void
ask:
  %own = alloca %job
  store i64 1, ptr %threads.at
  call i1 @ask_pool(ptr %run, i64 12, ptr %threads.at, ptr null)
  %threads = load i64, ptr %threads.at
  %made = call ptr @malloc(i64 64)
  %is_made = icmp ne ptr %made, null
  %job = select i1 %is_made, ptr %made, ptr %own
  %is_few = icmp slt i64 %count, %threads
  %fewer = select i1 %is_few, i64 %count, i64 %threads
  %wanted = select i1 %is_made, i64 %fewer, i64 1
  %held = select i1 %is_made, i64 1, i64 2
  %flag = getelementptr %run, ptr %run, i32 0, i32 7
  %a = insertvalue %job zeroinitializer, ptr %function, 0
  %b = insertvalue %job %a, ptr %context, 1
  %c = insertvalue %job %b, i64 %count, 2
  %d = insertvalue %job %c, i64 %held, 6
  %e = insertvalue %job %d, ptr %flag, 7
  store %job %e, ptr %job
  %holders.at = getelementptr %job, ptr %job, i32 0, i32 6
  %done.at = getelementptr %job, ptr %job, i32 0, i32 5
  br label %recruit
recruit:
  %workers = phi i64 [1, %ask], [%more, %schedule]
  %is_enough = icmp sge i64 %workers, %wanted
  br i1 %is_enough, label %work, label %schedule
schedule:
  %more = add i64 %workers, 1
  atomicrmw add ptr %holders.at, i64 1 monotonic
  call i1 @ask_pool(ptr %run, i64 11, ptr @help, ptr %job)
  br label %recruit
work:
  call void @take_chunks(ptr %job, ptr %run, i1 true)
  br label %wait
wait:
  %finished = load atomic i64, ptr %done.at acquire, align 8
  %is_over = icmp sge i64 %finished, %count
  br i1 %is_over, label %over, label %rest
rest:
  call i32 @sched_yield()
  br i1 %listens, label %hear, label %wait
hear:
  call void @listen(ptr %run)
  br label %wait
over:
  call void @leave_job(ptr %job)
  ret void
}

; Counts down, and waits for the others to, so that each thread of the pool takes one such task.
; The count is followed by that of the tasks which may still read it.
define internal void @settle(ptr %counts) {
  call i32 @fesetenv(ptr @tostatic_float_modes)
  atomicrmw sub ptr %counts, i64 1 acq_rel
  call void @wait_for_zero(ptr %counts)
  %readers = getelementptr i64, ptr %counts, i64 1
  atomicrmw sub ptr %readers, i64 1 acq_rel
  ret void
}

define internal void @wait_for_zero(ptr %count) {
  br label %look
look:
  call i32 @sched_yield()
  %left = load atomic i64, ptr %count acquire, align 8
  %is_zero = icmp eq i64 %left, 0
  br i1 %is_zero, label %done, label %look
done:
  ret void
}

; The handler for `backends/subnormals.py`. It leaves its own thread with the usual modes, and if its
; argument is not 0, all those of the pool, which must be idle.
define ptr @tostatic_modes_handler(ptr %frame) {
  %run = alloca %run
  %counts = alloca [2 x i64]
  %data = call ptr @argument(ptr %frame)
  %is_answered = icmp eq ptr %data, null
  br i1 %is_answered, label %done, label %own
own:
  call i32 @fesetenv(ptr @tostatic_float_modes)
  %threads = load i32, ptr %data
  %is_all = icmp ne i32 %threads, 0
  br i1 %is_all, label %pool, label %done
pool:
  %frame.at = getelementptr %run, ptr %run, i32 0, i32 5
  store ptr %frame, ptr %frame.at
  store i64 0, ptr %counts
  call i1 @ask_pool(ptr %run, i64 12, ptr %counts, ptr null)
  %count = load i64, ptr %counts
  %readers = getelementptr i64, ptr %counts, i64 1
  store i64 %count, ptr %readers
  br label %next
next:
  %tasks = phi i64 [0, %pool], [%more, %schedule]
  %is_enough = icmp sge i64 %tasks, %count
  br i1 %is_enough, label %wait, label %schedule
schedule:
  %more = add i64 %tasks, 1
  call i1 @ask_pool(ptr %run, i64 11, ptr @settle, ptr %counts)
  br label %next
wait:
  call void @wait_for_zero(ptr %readers)
  br label %done
done:
  ret ptr null
}
