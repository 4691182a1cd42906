//! Timing, for which there must be `std`.

use core::time::Duration;

/// Runs `job`, and measures it if that is `wanted`. Without a clock it takes no time.
pub(crate) fn time<R>(wanted: bool, job: impl FnOnce() -> R) -> (R, Option<Duration>) {
    #[cfg(feature = "std")]
    let start = wanted.then(std::time::Instant::now);
    let result = job();
    #[cfg(feature = "std")]
    return (result, start.map(|start| start.elapsed()));
    #[cfg(not(feature = "std"))]
    return (result, wanted.then_some(Duration::ZERO));
}
