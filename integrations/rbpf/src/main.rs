//! Times eBPF object files on rbpf: through Cranelift with the optimiser off and on, and through
//! rbpf's own x86 JIT, which checks no access. All must agree with rbpf's interpreter.

use cpu_time::ThreadTime;
use elf::ElfBytes;
use elf::endian::AnyEndian;
use rbpf::{EbpfVmMbuff, EbpfVmRaw};
use std::error::Error;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, slice};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A compiled program, which takes the data.
type Runner<'a> = Box<dyn Fn(&'a mut [u8]) -> u64 + 'a>;

const ROUNDS: usize = 25;
const SAMPLE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq)]
enum Engine {
    Interpreter,
    Cranelift(&'static str),
    Unchecked,
}

fn boxed<'a>(runner: impl Fn(&'a mut [u8]) -> u64 + 'a) -> Runner<'a> {
    Box::new(runner)
}

/// Makes a [`Runner`] of either kind of virtual machine, given the arguments for the data.
macro_rules! runner {
    ($vm:expr, $engine:expr, |$data:ident| $($arg:expr),+) => {{
        let mut vm = $vm;
        match $engine {
            Engine::Interpreter => {
                boxed(move |$data| vm.execute_program($($arg),+).unwrap())
            }
            Engine::Cranelift(passes) => {
                // SAFETY: there is no other thread.
                unsafe { env::set_var("CLIF_OPT_PASSES", passes) };
                vm.cranelift_compile()?;
                boxed(move |$data| vm.execute_program_cranelift($($arg),+).unwrap())
            }
            #[cfg(target_arch = "x86_64")]
            Engine::Unchecked => {
                vm.jit_compile()?;
                // SAFETY: the interpreter has run the program on this data, with all its checks.
                boxed(move |$data| unsafe { vm.execute_program_jit($($arg),+) }.unwrap())
            }
            #[cfg(not(target_arch = "x86_64"))]
            Engine::Unchecked => return Err("rbpf's own JIT needs x86-64".into()),
        }
    }};
}

fn compile(program: &[u8], in_mbuff: bool, engine: Engine) -> Result<Runner<'_>> {
    Ok(match in_mbuff {
        true => runner!(
            EbpfVmMbuff::new(Some(program))?,
            engine,
            |data| &mut [],
            data
        ),
        false => runner!(EbpfVmRaw::new(Some(program))?, engine, |data| data),
    })
}

/// The `struct packet` of `programs/packet.h`, with a TCP segment that the filter accepts.
fn packet() -> Vec<u8> {
    const LENGTH: u64 = 1500;
    let noise = (0..2 * 1528u32).map(|at| (at.wrapping_mul(0x9e37_79b1) >> 24) as u8);
    let mut data: Vec<u8> = LENGTH.to_le_bytes().into_iter().chain(noise).collect();
    let frame = &mut data[8..];
    frame[12..15].copy_from_slice(&[8, 0, 0x45]);
    frame[20..24].copy_from_slice(&[0x40, 0, 64, 6]);
    frame[36..38].copy_from_slice(&443u16.to_be_bytes());
    frame[47] = 0x10;
    data
}

/// The best nanoseconds per run, off, on and unchecked.
fn measure(program: &[u8], in_mbuff: bool) -> Result<[f64; 3]> {
    let mut data = packet();
    let (start, length) = (data.as_mut_ptr(), data.len());
    // SAFETY: rbpf wants the data for as long as it has the program, but keeps nothing after a run.
    let run = |runner: &Runner| runner(unsafe { slice::from_raw_parts_mut(start, length) });
    let expected = run(&compile(program, in_mbuff, Engine::Interpreter)?);
    let engines = [
        Engine::Cranelift("none"),
        Engine::Cranelift("default"),
        Engine::Unchecked,
    ];
    let runners = engines.map(|engine| compile(program, in_mbuff, engine));
    let runners = runners.into_iter().collect::<Result<Vec<_>>>()?;
    if runners.iter().any(|runner| run(runner) != expected) {
        return Err("the engines disagree".into());
    }
    let (mut best, mut repeats) = ([f64::INFINITY; 3], [1u32; 3]);
    for _ in 0..ROUNDS {
        for (index, runner) in runners.iter().enumerate() {
            let clock = ThreadTime::now();
            (0..repeats[index]).for_each(|_| _ = black_box(run(runner)));
            let time = clock.elapsed();
            best[index] = best[index].min(time.as_nanos() as f64 / f64::from(repeats[index]));
            repeats[index] *= if time < SAMPLE { 4 } else { 1 };
        }
    }
    Ok(best)
}

fn read_program(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path)?;
    let object = ElfBytes::<AnyEndian>::minimal_parse(&bytes)?;
    let text = object.section_header_by_name(".text")?;
    Ok(object.section_data(&text.ok_or("no code")?)?.0.to_vec())
}

fn main() -> Result<()> {
    let paths: Vec<PathBuf> = env::args_os().skip(1).map(Into::into).collect();
    println!("| Program | Data in | Off (ns) | On (ns) | Speed-up | Unchecked JIT (ns) |");
    println!("|---|---|--:|--:|--:|--:|");
    for (place, in_mbuff) in [("`mem`", false), ("`mbuff`", true)] {
        let mut logs = 0.0;
        for path in &paths {
            let times = read_program(path).and_then(|program| measure(&program, in_mbuff));
            let [off, on, unchecked] = times.map_err(|it| format!("{}: {it}", path.display()))?;
            let (name, gain) = (path.file_stem().unwrap_or_default().display(), off / on);
            println!("| {name} | {place} | {off:.1} | {on:.1} | {gain:.2} | {unchecked:.1} |");
            logs += gain.ln();
        }
        let mean = (logs / paths.len() as f64).exp();
        println!("| geometric mean | {place} | | | {mean:.2} | |");
    }
    Ok(())
}
