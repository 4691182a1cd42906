//! The forked child that makes calls on the host. `driver.c` is its twin under emulation.
//!
//! The parent has other threads, so the child neither allocates nor takes locks.

use super::mailbox::{FIRST_RECORD, Status, TIMEOUT, field};
use libc::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{io, mem, ptr, thread};

/// Room for large stack slots, whichever thread asks for the call.
const STACK_BYTES: usize = 64 << 20;
const SIGNAL_STACK_BYTES: usize = 128 << 10;

const SIGNALS: [c_int; 7] = [
    libc::SIGALRM,
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGABRT,
];

/// The record of the call in progress. Only a child sets it.
static CURRENT: AtomicPtr<u64> = AtomicPtr::new(ptr::null_mut());

/// Forks a child that works through `mailbox`, and waits for it.
///
/// # Safety
///
/// `mailbox` must be well formed, and its addresses those of loaded code.
pub unsafe fn run_child(mailbox: &mut [u64]) -> io::Result<()> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        // SAFETY: the caller's promise.
        let thread = builder.spawn_scoped(scope, || unsafe { fork_and_wait(mailbox) })?;
        thread.join().expect("forking does not panic")
    })
}

unsafe fn fork_and_wait(mailbox: &mut [u64]) -> io::Result<()> {
    let (words, bytes) = (mailbox.len(), size_of_val(mailbox));
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let sharing = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is as long as `mailbox`, and is read only once the child is gone.
    unsafe {
        let mapping = libc::mmap(ptr::null_mut(), bytes, access, sharing, -1, 0);
        if mapping == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let shared = mapping.cast::<u64>();
        shared.copy_from(mailbox.as_ptr(), words);
        let result = match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => serve(shared, words),
            child => wait_for(child),
        };
        shared.copy_to(mailbox.as_mut_ptr(), words);
        libc::munmap(mapping, bytes);
        result
    }
}

fn wait_for(child: libc::pid_t) -> io::Result<()> {
    // SAFETY: a null pointer discards the status.
    while unsafe { libc::waitpid(child, ptr::null_mut(), 0) } == -1 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(())
}

unsafe fn serve(mailbox: *mut u64, words: usize) -> ! {
    let mut signal_stack = [0; SIGNAL_STACK_BYTES];
    // SAFETY: the records tile the mailbox. Whatever the callees do, it is to this process alone.
    unsafe {
        catch_signals(&mut signal_stack);
        let mut record = mailbox.add(FIRST_RECORD);
        while record < mailbox.add(words) {
            if *record.add(field::STATUS) == Status::Pending as u64 {
                make_call(record, *mailbox.add(TIMEOUT));
            }
            record = record.add(*record.add(field::LENGTH) as usize);
        }
        libc::_exit(0)
    }
}

unsafe fn make_call(record: *mut u64, timeout_micros: u64) {
    // SAFETY: as in `serve`.
    unsafe {
        let trampoline: extern "C" fn(u64, *mut u64) =
            mem::transmute(*record.add(field::TRAMPOLINE) as usize);
        CURRENT.store(record, Ordering::SeqCst);
        *record.add(field::STATUS) = Status::Started as u64;
        set_alarm(timeout_micros);
        let start = thread_nanos();
        trampoline(*record.add(field::CALLEE), record.add(field::CELLS));
        *record.add(field::DETAIL) = thread_nanos() - start;
        set_alarm(0);
        *record.add(field::STATUS) = Status::Returned as u64;
    }
}

/// `stack` must outlive every signal. The handler needs it after a stack overflow.
unsafe fn catch_signals(stack: &mut [u8]) {
    let stack = libc::stack_t {
        ss_sp: stack.as_mut_ptr().cast(),
        ss_flags: 0,
        ss_size: stack.len(),
    };
    // SAFETY: zeroes are a valid `sigaction`, and the handler has the type that the flags imply.
    unsafe {
        libc::sigaltstack(&stack, ptr::null_mut());
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for signal in SIGNALS {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

unsafe extern "C" fn on_signal(signal: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    let status = match signal {
        libc::SIGALRM => Status::TimedOut,
        libc::SIGSEGV | libc::SIGBUS => Status::MemoryFault,
        _ => Status::OtherSignal,
    };
    let record = CURRENT.load(Ordering::SeqCst);
    // SAFETY: signals come from calls, whose record is set first; the kernel passes the context.
    unsafe {
        *record.add(field::STATUS) = status as u64;
        *record.add(field::DETAIL) = program_counter(&*context.cast());
        libc::_exit(0)
    }
}

/// Zero where the layout of the context is not known, so that a trap is reported as a signal.
unsafe fn program_counter(context: &libc::ucontext_t) -> u64 {
    cfg_select! {
        all(target_os = "linux", target_arch = "x86_64") => {
            context.uc_mcontext.gregs[libc::REG_RIP as usize] as u64
        }
        all(target_os = "linux", target_arch = "aarch64") => { context.uc_mcontext.pc }
        all(target_os = "macos", target_arch = "x86_64") => {
            // SAFETY: the kernel points this at the saved registers.
            unsafe { (*context.uc_mcontext).__ss.__rip }
        }
        all(target_os = "macos", target_arch = "aarch64") => {
            // SAFETY: the kernel points this at the saved registers.
            unsafe { (*context.uc_mcontext).__ss.__pc }
        }
        _ => { 0 }
    }
}

fn set_alarm(micros: u64) {
    let after = |micros: u64| libc::timeval {
        tv_sec: (micros / 1_000_000) as _,
        tv_usec: (micros % 1_000_000) as _,
    };
    let timer = libc::itimerval {
        it_interval: after(0),
        it_value: after(micros),
    };
    // SAFETY: a null pointer discards the old timer.
    unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut()) };
}

/// The processor time of this thread, which other work on the machine does not add to.
fn thread_nanos() -> u64 {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `now` is valid for writing.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
