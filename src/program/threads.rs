//! Spreading independent work over threads.

/// Does `work` on each of `items`, with `own` state on this thread and one of `spare` on each other.
/// If some fail, the error is that of the first, as it would be on one thread.
pub(super) fn try_for_each<T: Send, S: Send, E: Send>(
    items: &mut [T],
    own: &mut S,
    spare: &mut [S],
    work: impl Fn(&mut T, &mut S) -> Result<(), E> + Sync,
) -> Result<(), E> {
    match spare {
        #[cfg(feature = "std")]
        [_, ..] => in_parallel(items, own, spare, work),
        _ => items.iter_mut().try_for_each(|item| work(item, own)),
    }
}

#[cfg(feature = "std")]
fn in_parallel<T: Send, S: Send, E: Send>(
    items: &mut [T],
    own: &mut S,
    spare: &mut [S],
    work: impl Fn(&mut T, &mut S) -> Result<(), E> + Sync,
) -> Result<(), E> {
    use std::{panic, sync::Mutex, thread};
    let queue = Mutex::new(items.iter_mut().enumerate());
    let next = || queue.lock().expect("no work runs under the lock").next();
    // Items are taken in order, so all before the first that fails are done.
    let drain = |state: &mut S| {
        let mut items = core::iter::from_fn(next);
        items.find_map(|(index, item)| Some((index, work(item, state).err()?)))
    };
    let failures: Vec<_> = thread::scope(|scope| {
        // If the system has no thread to give, the others do its share.
        let spawn = |state| {
            thread::Builder::new()
                .spawn_scoped(scope, || drain(state))
                .ok()
        };
        let helpers: Vec<_> = spare.iter_mut().filter_map(spawn).collect();
        let failure = drain(own);
        let helpers = helpers.into_iter().map(|helper| helper.join());
        let others = helpers.map(|it| it.unwrap_or_else(|payload| panic::resume_unwind(payload)));
        others.chain([failure]).flatten().collect()
    });
    let first = failures.into_iter().min_by_key(|&(index, _)| index);
    first.map_or(Ok(()), |(_, error)| Err(error))
}
