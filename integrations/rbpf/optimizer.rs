//! The glue between rbpf and clif-opt. `edit.sh` makes it a module of rbpf.
//!
//! | Variable | Effect |
//! |---|---|
//! | `CLIF_OPT_PASSES` | The passes to run; `none` switches the optimiser off |
//! | `CLIF_OPT_VERIFY` | If set, the verifiers run after every pass |
//! | `CLIF_OPT_DUMP` | A file to which the CLIF that the optimiser receives is appended |

use clif_opt::{Optimizer, Options};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use std::io::Write;
use std::{env, fs};

pub fn run(func: &mut Function, isa: &dyn TargetIsa) {
    if let Some(path) = env::var_os("CLIF_OPT_DUMP") {
        let file = fs::File::options().create(true).append(true).open(path);
        file.and_then(|mut file| writeln!(file, "{func}"))
            .expect("CLIF_OPT_DUMP");
    }
    let mut options = Options::default();
    if let Ok(passes) = env::var("CLIF_OPT_PASSES") {
        options.pipeline = passes.parse().expect("CLIF_OPT_PASSES");
    }
    options.verify = env::var_os("CLIF_OPT_VERIFY").is_some();
    if let Err(error) = Optimizer::new(options).run(func, isa) {
        panic!("{error}");
    }
}
