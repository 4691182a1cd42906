//! Loops that poll, compiled at `speed`, still stop when a second thread raises their flag.

#![cfg(all(feature = "testing", target_os = "linux", target_arch = "x86_64"))]

use clif_opt::Options;
use clif_opt::testing::native::{Call, DEFAULT_TIMEOUT, Outcome, Program};
use clif_opt::testing::oracle::{HEAP, Input};
use clif_opt::testing::pages::Pages;
use clif_opt::testing::target::TargetChoice;
use clif_opt::text::SourceFile;
use cranelift_codegen::data_value::DataValue;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

/// More iterations than peeling or unrolling accounts for, so that the steady loop is running.
const WARM: u64 = 10_000;

/// Runs the first function of `text` on a pointer and a trip count too large to reach. The function
/// counts its iterations in the second word, and once they are [`WARM`] the first word becomes 1.
fn interrupt(text: &str, timeout: Duration) -> Outcome {
    let mut file = SourceFile::parse("poll.clif", text).unwrap();
    let target = TargetChoice::default().for_timing(&file.header);
    file.optimize(&*target.isa().unwrap(), &Options::default())
        .unwrap();
    let program = Program::new(&file.funcs(), &target).unwrap();

    let pages = Pages::lock().unwrap();
    pages.fill(&Input::default().heap()).unwrap();
    let (words, has_ended) = (pages.words(), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while words[1].load(Relaxed) < WARM && !has_ended.load(Relaxed) {
                thread::sleep(Duration::from_millis(1));
            }
            words[0].store(1, Relaxed);
        });
        let args = [HEAP as i64, 1 << 56].map(DataValue::I64).to_vec();
        let outcomes = program.call_all(&[Call { function: 0, args }], timeout);
        has_ended.store(true, Relaxed);
        outcomes.unwrap().remove(0)
    })
}

#[track_caller]
fn assert_stops(text: &str) {
    let outcome = interrupt(text, DEFAULT_TIMEOUT);
    assert!(
        matches!(outcome, Outcome::Returned { .. } | Outcome::Trapped { .. }),
        "it {outcome}"
    );
}

macro_rules! stoppable {
    ($($test:ident: $file:literal,)*) => {$(
        #[test]
        fn $test() {
            assert_stops(include_str!(concat!("../filetests/", $file, ".clif")));
        }
    )*};
}

stoppable! {
    an_epoch_check: "hazards/poll-epoch-deadline",
    a_spin_that_stores_to_another_region: "hazards/poll-beside-other-region",
    a_cancel_flag_in_a_counted_loop: "hazards/poll-in-counted-loop",
    a_flag_tested_on_some_trips: "hazards/poll-on-some-trips",
    a_flag_read_by_a_callee: "hazards/poll-through-callee",
    a_deadline_in_a_counted_loop: "strips/waits-for-a-deadline",
    a_lowered_bound: "strips/waits-for-a-lower-bound",
    a_scan_of_flags: "strips/waits-for-one-of-two-flags",
    a_running_maximum: "strips/waits-for-a-running-maximum",
}

#[test]
fn a_loop_that_lost_its_poll_is_noticed() {
    let text = include_str!("../filetests/hazards/poll-beside-other-region.clif");
    let constant = text.replace(
        "notrap aligned region0",
        "notrap aligned readonly can_move region0",
    );
    let outcome = interrupt(&constant, Duration::from_millis(200));
    assert!(matches!(outcome, Outcome::TimedOut(_)), "it {outcome}");
}
