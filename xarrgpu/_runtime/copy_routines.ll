; Copies of host memory, and a queue of them that threads serve without the GIL.
; copy_routines.py fills in the names that start with a dollar.

; The fields are those of `Copy` in host_copy.py. All but the first need the lock.
;   0: the bytes that have not arrived    1: target    2: source    3: size    4: size of a chunk
;   5: whether to bypass the cache        6: the bytes that threads have claimed
;   7: whether it has been started        8: the next job in the queue
%Job = type { i64, ptr, ptr, i64, i64, i64, i64, i64, ptr }

@head = internal global ptr null, align 64
@tail = internal global ptr null, align 8
@locked = internal global i64 0, align 64
; The threads that look for work, and those that wait for the gate.
@spinning = internal global i64 0, align 64
@sleeping = internal global i64 0, align 8
; One of Python's locks, which serves as a semaphore, and whether it is released.
@gate = internal global ptr null, align 8
@is_open = internal global i64 0, align 8
@must_leave = internal global i64 0, align 64

declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
declare i64 @llvm.umin.i64(i64, i64)
declare void @llvm.x86.sse2.pause()

; The target is not first read into the cache, as it is by memmove.
define internal void @stream(ptr %target, ptr %source, i64 %nbytes) {
entry:
  %address = ptrtoint ptr %target to i64
  %negated = sub i64 0, %address
  %gap = and i64 %negated, 63
  %first = call i64 @llvm.umin.i64(i64 %gap, i64 %nbytes)
  %after = sub i64 %nbytes, %first
  %rest = and i64 %after, 63
  %last = sub i64 %nbytes, %rest
  call ptr $memmove(ptr %target, ptr %source, i64 %first)
  br label %test
test:
  %done = phi i64 [%first, %entry], [%next, %line]
  %from = getelementptr i8, ptr %source, i64 %done
  %to = getelementptr i8, ptr %target, i64 %done
  %more = icmp ult i64 %done, %last
  br i1 %more, label %line, label %end
line:
  ; The processor's own prefetching stops at the end of each page.
  %ahead = getelementptr i8, ptr %from, i64 4096
  call void @llvm.prefetch.p0(ptr %ahead, i32 0, i32 2, i32 1)
  %values = load <8 x i64>, ptr %from, align 1
  store <8 x i64> %values, ptr %to, align 64, !nontemporal !0
  %next = add i64 %done, 64
  br label %test
end:
  call ptr $memmove(ptr %to, ptr %from, i64 %rest)
  fence seq_cst
  ret void
}

define internal void @lock() {
entry:
  br label %try
try:
  %was = atomicrmw xchg ptr @locked, i64 1 acquire
  %is_ours = icmp eq i64 %was, 0
  br i1 %is_ours, label %end, label %wait
wait:
  $pause
  %now = load atomic i64, ptr @locked monotonic, align 8
  %is_free = icmp eq i64 %now, 0
  br i1 %is_free, label %try, label %wait
end:
  ret void
}

define internal void @unlock() {
  store atomic i64 0, ptr @locked release, align 8
  ret void
}

define internal i1 @has_work() {
  %job = load atomic ptr, ptr @head seq_cst, align 8
  %found = icmp ne ptr %job, null
  ret i1 %found
}

define internal void @wake_one() {
entry:
  %sleepers = load atomic i64, ptr @sleeping seq_cst, align 8
  %has_sleepers = icmp sgt i64 %sleepers, 0
  br i1 %has_sleepers, label %claim, label %end
claim:
  %was_open = atomicrmw xchg ptr @is_open, i64 1 seq_cst
  %was_shut = icmp eq i64 %was_open, 0
  br i1 %was_shut, label %open, label %end
open:
  %gate = load ptr, ptr @gate
  call void $release(ptr %gate)
  br label %end
end:
  ret void
}

; Each thread that finds work does this in its turn, so a caller pays for one wake-up at most.
define internal void @recruit() {
entry:
  %spinners = load atomic i64, ptr @spinning seq_cst, align 8
  %has_none = icmp eq i64 %spinners, 0
  %has_work = call i1 @has_work()
  %is_needed = and i1 %has_none, %has_work
  br i1 %is_needed, label %wake, label %end
wake:
  call void @wake_one()
  br label %end
end:
  ret void
}

; Queues a job, unless that has been done.
define void @start(ptr %job) {
entry:
  call void @lock()
  %started_at = getelementptr %Job, ptr %job, i32 0, i32 7
  %started = load i64, ptr %started_at
  %is_new = icmp eq i64 %started, 0
  br i1 %is_new, label %append, label %end
append:
  store i64 1, ptr %started_at
  %tail = load ptr, ptr @tail
  %is_first = icmp eq ptr %tail, null
  %next_at = getelementptr %Job, ptr %tail, i32 0, i32 8
  %link = select i1 %is_first, ptr @head, ptr %next_at
  store atomic ptr %job, ptr %link seq_cst, align 8
  store ptr %job, ptr @tail
  br label %end
end:
  call void @unlock()
  call void @recruit()
  ret void
}

define i64 @missing(ptr %job) {
  %nbytes = load atomic i64, ptr %job acquire, align 8
  ret i64 %nbytes
}

; Copies the oldest chunk, and tells whether there was one. `spinners` is 1 if the caller counts
; as spinning, and else 0.
define i64 @copy_chunk(i64 %spinners) {
entry:
  %has_work = call i1 @has_work()
  br i1 %has_work, label %look, label %none
look:
  call void @lock()
  %job = load atomic ptr, ptr @head monotonic, align 8
  %is_gone = icmp eq ptr %job, null
  br i1 %is_gone, label %missed, label %claim
missed:
  call void @unlock()
  br label %none
none:
  ret i64 0
claim:
  %target_at = getelementptr %Job, ptr %job, i32 0, i32 1
  %source_at = getelementptr %Job, ptr %job, i32 0, i32 2
  %size_at = getelementptr %Job, ptr %job, i32 0, i32 3
  %chunk_at = getelementptr %Job, ptr %job, i32 0, i32 4
  %bypass_at = getelementptr %Job, ptr %job, i32 0, i32 5
  %claimed_at = getelementptr %Job, ptr %job, i32 0, i32 6
  %target = load ptr, ptr %target_at
  %source = load ptr, ptr %source_at
  %size = load i64, ptr %size_at
  %chunk = load i64, ptr %chunk_at
  %bypass = load i64, ptr %bypass_at
  %offset = load i64, ptr %claimed_at
  %unclaimed = sub i64 %size, %offset
  %nbytes = call i64 @llvm.umin.i64(i64 %chunk, i64 %unclaimed)
  %claimed = add i64 %offset, %nbytes
  store i64 %claimed, ptr %claimed_at
  %is_last = icmp eq i64 %claimed, %size
  br i1 %is_last, label %remove, label %copy
remove:
  %next_at = getelementptr %Job, ptr %job, i32 0, i32 8
  %next = load ptr, ptr %next_at
  store atomic ptr %next, ptr @head seq_cst, align 8
  %is_empty = icmp eq ptr %next, null
  %old_tail = load ptr, ptr @tail
  %tail = select i1 %is_empty, ptr null, ptr %old_tail
  store ptr %tail, ptr @tail
  br label %copy
copy:
  call void @unlock()
  atomicrmw sub ptr @spinning, i64 %spinners seq_cst
  call void @recruit()
  %to = getelementptr i8, ptr %target, i64 %offset
  %from = getelementptr i8, ptr %source, i64 %offset
  %is_cached = icmp eq i64 %bypass, 0
  br i1 %is_cached, label %cached, label %streamed
cached:
  call ptr $memmove(ptr %to, ptr %from, i64 %nbytes)
  br label %end
streamed:
  call void @stream(ptr %to, ptr %from, i64 %nbytes)
  br label %end
end:
  atomicrmw add ptr @spinning, i64 %spinners seq_cst
  ; From here the job may be freed.
  atomicrmw sub ptr %job, i64 %nbytes release
  ret i64 1
}

; Works until a job is done, or for `patience` turns without work. Returns its missing bytes.
define i64 @finish(ptr %job, i64 %patience) {
entry:
  call void @start(ptr %job)
  br label %test
test:
  %idle = phi i64 [0, %entry], [0, %work], [%idler, %wait]
  %nbytes = call i64 @missing(ptr %job)
  %is_done = icmp eq i64 %nbytes, 0
  %is_tired = icmp uge i64 %idle, %patience
  %is_over = or i1 %is_done, %is_tired
  br i1 %is_over, label %end, label %work
work:
  %copied = call i64 @copy_chunk(i64 0)
  %has_copied = icmp ne i64 %copied, 0
  br i1 %has_copied, label %test, label %wait
wait:
  $pause
  %idler = add i64 %idle, 1
  br label %test
end:
  ret i64 %nbytes
}

; Works, spins for `patience` turns, and sleeps. Returns once it has slept for `microseconds`, or
; when there is no work and it must leave.
define void @serve(i64 %patience, i64 %microseconds) {
entry:
  br label %awake
awake:
  atomicrmw add ptr @spinning, i64 1 seq_cst
  br label %work
work:
  %idle = phi i64 [0, %awake], [0, %work], [%idler, %wait]
  %copied = call i64 @copy_chunk(i64 1)
  %has_copied = icmp ne i64 %copied, 0
  br i1 %has_copied, label %work, label %wait
wait:
  $pause
  %idler = add i64 %idle, 1
  %is_patient = icmp ult i64 %idler, %patience
  %asked = load atomic i64, ptr @must_leave monotonic, align 8
  %is_unasked = icmp eq i64 %asked, 0
  %goes_on = and i1 %is_patient, %is_unasked
  br i1 %goes_on, label %work, label %tired
tired:
  ; It counts as asleep before it looks for the last time, so no wake-up is lost.
  atomicrmw add ptr @sleeping, i64 1 seq_cst
  atomicrmw sub ptr @spinning, i64 1 seq_cst
  %has_work = call i1 @has_work()
  br i1 %has_work, label %rise, label %ask
ask:
  %must_leave = load atomic i64, ptr @must_leave seq_cst, align 8
  %may_stay = icmp eq i64 %must_leave, 0
  br i1 %may_stay, label %sleep, label %dismissed
sleep:
  %gate = load ptr, ptr @gate
  %status = call i32 $acquire(ptr %gate, i64 %microseconds, i32 0)
  %is_woken = icmp eq i32 %status, 1
  br i1 %is_woken, label %woken, label %expired
woken:
  store atomic i64 0, ptr @is_open seq_cst, align 8
  br label %rise
rise:
  atomicrmw sub ptr @sleeping, i64 1 seq_cst
  br label %awake
expired:
  atomicrmw sub ptr @sleeping, i64 1 seq_cst
  call void @recruit()
  ret void
dismissed:
  atomicrmw sub ptr @sleeping, i64 1 seq_cst
  call void @wake_one()
  ret void
}

define void @set_leaving(i64 %must_leave) {
  store atomic i64 %must_leave, ptr @must_leave seq_cst, align 8
  call void @wake_one()
  ret void
}

; For a process in which no thread serves. `gate` is a lock that is held.
define void @reset(ptr %gate) {
  store ptr %gate, ptr @gate
  store ptr null, ptr @head
  store ptr null, ptr @tail
  store i64 0, ptr @locked
  store i64 0, ptr @spinning
  store i64 0, ptr @sleeping
  store i64 0, ptr @is_open
  ret void
}

!0 = !{i32 1}
