
; Random draws. This continues `support.ll`. A binding is a list that `draw_sites.py` describes.

; A draw's leave to use a generator's state: the address of that state while the leave lasts, the
; lease before it, the lock, and what releases that, unless an earlier lease has the same lock.
; `hold` ends them all, so no Python code runs on this thread while the kernel has a lock.
%lease = type { ptr, ptr, ptr, ptr }

declare i32 @PyDict_SetItem(ptr, ptr, ptr)
declare ptr @PyFloat_FromDouble(double)
declare i32 @PyList_SetItem(ptr, i64, ptr)
declare ptr @PyObject_CallNoArgs(ptr)
declare i32 @PyObject_IsTrue(ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)

define void @tostatic_hold(ptr %run) {
  call i1 @hold(ptr %run)
  ret void
}

define i1 @tostatic_has_gil(ptr %run) {
  %held.at = getelementptr %run, ptr %run, i32 0, i32 2
  %is_held = load i1, ptr %held.at
  ret i1 %is_held
}

; It never waits for the lock, so it cannot deadlock. Without the lock, the lease does not begin.
define void @tostatic_lease(ptr %run, ptr %lease, ptr %state, ptr %lock, ptr %acquire, ptr %release) {
start:
  %latest.at = getelementptr %run, ptr %run, i32 0, i32 8
  %latest = load ptr, ptr %latest.at
  br label %next
next:
  %other = phi ptr [%latest, %start], [%earlier, %compare]
  %is_over = icmp eq ptr %other, null
  br i1 %is_over, label %try, label %compare
compare:
  %fields = load %lease, ptr %other
  %earlier = extractvalue %lease %fields, 1
  %its_lock = extractvalue %lease %fields, 2
  %is_shared = icmp eq ptr %its_lock, %lock
  br i1 %is_shared, label %begin, label %next
try:
  store ptr null, ptr %latest.at
  %was_held = call i1 @hold(ptr %run)
  store ptr %latest, ptr %latest.at
  %answer = call ptr @PyObject_CallNoArgs(ptr %acquire)
  %has_answer = icmp ne ptr %answer, null
  br i1 %has_answer, label %read, label %failed
read:
  %truth = call i32 @PyObject_IsTrue(ptr %answer)
  call void @Py_DecRef(ptr %answer)
  call void @let_go_unless(ptr %run, i1 %was_held)
  %has_lock = icmp eq i32 %truth, 1
  br i1 %has_lock, label %begin, label %done
failed:
  call void @note_error(ptr %run)
  br label %done
begin:
  %duty = phi ptr [null, %compare], [%release, %read]
  %one = insertvalue %lease zeroinitializer, ptr %state, 0
  %two = insertvalue %lease %one, ptr %latest, 1
  %three = insertvalue %lease %two, ptr %lock, 2
  %whole = insertvalue %lease %three, ptr %duty, 3
  store %lease %whole, ptr %lease
  store ptr %lease, ptr %latest.at
  br label %done
done:
  ret void
}

define internal void @end_leases(ptr %run) {
start:
  %latest.at = getelementptr %run, ptr %run, i32 0, i32 8
  br label %next
next:
  %lease = load ptr, ptr %latest.at
  %is_over = icmp eq ptr %lease, null
  br i1 %is_over, label %done, label %end
end:
  store ptr null, ptr %lease
  %earlier.at = getelementptr %lease, ptr %lease, i32 0, i32 1
  %earlier = load ptr, ptr %earlier.at
  store ptr %earlier, ptr %latest.at
  %release.at = getelementptr %lease, ptr %lease, i32 0, i32 3
  %release = load ptr, ptr %release.at
  %is_shared = icmp eq ptr %release, null
  br i1 %is_shared, label %next, label %unlock
unlock:
  %nothing = call ptr @PyObject_CallNoArgs(ptr %release)
  call void @Py_DecRef(ptr %nothing)
  %has_failed = icmp eq ptr %nothing, null
  br i1 %has_failed, label %failed, label %next
failed:
  call void @note_error(ptr %run)
  br label %next
done:
  ret void
}

; Replaces an item by a new object, unless that could not be made.
define i1 @tostatic_put(ptr %run, ptr %list, i64 %position, ptr %object) {
  %is_made = icmp ne ptr %object, null
  br i1 %is_made, label %put, label %failed
put:
  call i32 @PyList_SetItem(ptr %list, i64 %position, ptr %object)
  ret i1 true
failed:
  call void @note_error(ptr %run)
  ret i1 false
}

define i1 @tostatic_put_number(ptr %run, ptr %list, i64 %position, ptr %dtype, ptr %data) {
  %number = call ptr @PyArray_Scalar(ptr %data, ptr %dtype, ptr null)
  %is_made = call i1 @tostatic_put(ptr %run, ptr %list, i64 %position, ptr %number)
  ret i1 %is_made
}

; Calls the item before `first` on the items from there on. `count` of them have no name.
; What it gives or raises becomes the first item.
define ptr @tostatic_invoke(ptr %run, ptr %list, i64 %first, i64 %count, ptr %names) {
start:
  %type.at = alloca ptr
  %value.at = alloca ptr
  %trace.at = alloca ptr
  %items.at = getelementptr %list, ptr %list, i32 0, i32 2
  %items = load ptr, ptr %items.at
  %args = getelementptr ptr, ptr %items, i64 %first
  %function.at = getelementptr ptr, ptr %args, i64 -1
  %function = load ptr, ptr %function.at
  %result = call ptr @PyObject_Vectorcall(ptr %function, ptr %args, i64 %count, ptr %names)
  %has_raised = icmp eq ptr %result, null
  br i1 %has_raised, label %raised, label %done
raised:
  call void @PyErr_Fetch(ptr %type.at, ptr %value.at, ptr %trace.at)
  call void @PyErr_NormalizeException(ptr %type.at, ptr %value.at, ptr %trace.at)
  %type = load ptr, ptr %type.at
  %error = load ptr, ptr %value.at
  %trace = load ptr, ptr %trace.at
  call void @Py_DecRef(ptr %type)
  call void @Py_DecRef(ptr %trace)
  br label %done
done:
  %outcome = phi ptr [%result, %start], [%error, %raised]
  %old = load ptr, ptr %items
  store ptr %outcome, ptr %items
  call void @Py_DecRef(ptr %old)
  ret ptr %outcome
}

; A view is read-only, unless it is empty: `permutation` takes such a one for its own copy.
define i1 @tostatic_put_view(ptr %run, ptr %list, i64 %position, ptr %dtype, i64 %ndim, ptr %dims, ptr %strides, ptr %data, i1 %is_empty) {
  %steps = select i1 %is_empty, ptr null, ptr %strides
  %start = select i1 %is_empty, ptr null, ptr %data
  %view = call ptr @new_array(ptr %dtype, i64 %ndim, ptr %dims, ptr %steps, ptr %start, i32 0)
  %is_made = call i1 @tostatic_put(ptr %run, ptr %list, i64 %position, ptr %view)
  ret i1 %is_made
}

; Whether it is an array in C order that owns its data, of this dtype and of these dims or less.
define i1 @tostatic_is_new(ptr %run, ptr %object, ptr %dtype, i64 %ndim, ptr %dims, i64 %may_be_less) {
start:
  %kind.at = getelementptr [$header x i8], ptr %object, i32 1, i32 -8
  %kind = load ptr, ptr %kind.at
  %is_array = icmp eq ptr %kind, @PyArray_Type
  br i1 %is_array, label %look, label %no
look:
  %flags.at = getelementptr %array, ptr %object, i32 1
  %flags = load i32, ptr %flags.at
  %wanted = and i32 %flags, 1285  ; Contiguous, owning, aligned and writeable.
  %is_plain = icmp eq i32 %wanted, 1285
  %own.at = getelementptr %array, ptr %object, i32 0, i32 6
  %own = load ptr, ptr %own.at
  %is_typed = icmp eq ptr %own, %dtype
  %axes.at = getelementptr %array, ptr %object, i32 0, i32 2
  %narrow = load i32, ptr %axes.at
  %axes = sext i32 %narrow to i64
  %has_axes = icmp eq i64 %axes, %ndim
  %is_usable = and i1 %is_plain, %is_typed
  %is_alike = and i1 %is_usable, %has_axes
  %lengths.at = getelementptr %array, ptr %object, i32 0, i32 3
  %lengths = load ptr, ptr %lengths.at
  %is_open = icmp ne i64 %may_be_less, 0
  br i1 %is_alike, label %next, label %no
next:
  %axis = phi i64 [0, %look], [%following, %compare]
  %is_over = icmp eq i64 %axis, %ndim
  br i1 %is_over, label %yes, label %compare
compare:
  %following = add i64 %axis, 1
  %length.at = getelementptr i64, ptr %lengths, i64 %axis
  %length = load i64, ptr %length.at
  %most.at = getelementptr i64, ptr %dims, i64 %axis
  %most = load i64, ptr %most.at
  %is_within = icmp sle i64 %length, %most
  %is_equal = icmp eq i64 %length, %most
  %agrees = select i1 %is_open, i1 %is_within, i1 %is_equal
  br i1 %agrees, label %next, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

define i1 @tostatic_has_length(ptr %run, ptr %list, i64 %wanted) {
  %has_list = icmp ne ptr %list, null
  br i1 %has_list, label %look, label %no
look:
  %count.at = getelementptr %list, ptr %list, i32 0, i32 1
  %count = load i64, ptr %count.at
  %is_equal = icmp eq i64 %count, %wanted
  ret i1 %is_equal
no:
  ret i1 false
}

define void @tostatic_set_float(ptr %run, ptr %dict, ptr %key, double %value) {
  %number = call ptr @PyFloat_FromDouble(double %value)
  %is_made = icmp ne ptr %number, null
  br i1 %is_made, label %set, label %failed
set:
  %outcome = call i32 @PyDict_SetItem(ptr %dict, ptr %key, ptr %number)
  call void @Py_DecRef(ptr %number)
  %has_failed = icmp ne i32 %outcome, 0
  br i1 %has_failed, label %failed, label %done
failed:
  call void @note_error(ptr %run)
  br label %done
done:
  ret void
}
