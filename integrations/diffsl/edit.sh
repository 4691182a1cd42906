# Ports diffsl from Cranelift 0.133 to 0.135, and wraps its module in an `OptimizingModule`.

# The port. Addresses are the host's, which `int_ptr_type` names.
sed -i 's/^version = "0\.133"$/version = "0.135"/' Cargo.toml
sed -i -e 's/codegen\.builder\.finalize()/codegen.builder.finalize(codegen.module.target_config())/' \
    -e 's/ builder\.finalize()/ builder.finalize(module.target_config())/' \
    -e 's/\.global_value(/.symbol_value(/' \
    -e 's/\.icmp_imm(/.icmp_imm_s(/' \
    -e 's/\.stack_\(load\|store\)(/&self.int_ptr_type, /' \
    src/execution/cranelift/codegen.rs

# The optimiser.
cat >>Cargo.toml <<'TOML'

[dependencies.clif-opt]
path = "../../.."
default-features = false
features = ["module"]
TOML
cat >>src/lib.rs <<'RUST'

#[path = "../../../diffsl/optimizer.rs"]
mod optimizer;
RUST
sed -i -e 's/module: Mutex<M>/module: Mutex<clif_opt::OptimizingModule<M>>/' \
    -e "s/MutexGuard<'a, M>/MutexGuard<'a, clif_opt::OptimizingModule<M>>/" \
    -e 's/Mutex::new(module)/Mutex::new(crate::optimizer::wrap(module))/' \
    -e 's/replace(&mut \*module,/replace(\&mut **module,/' \
    -e '/module\.define_function(id, /i crate::optimizer::dump(&*module, id, &self.ctx.func);' \
    -e '/\.expect("problem declaring function");/a crate::optimizer::declare_builtin(&mut self.module, callee);' \
    src/execution/cranelift/codegen.rs

# Build the Cranelift back end in place of the loader of shared libraries, whose tests need files
# that are not published. Drop the benchmarks that need LLVM or faer.
sed -i -e 's/^default = .*/default = ["cranelift", "rayon"]/' \
    -e '/dev-dependencies\.faer\]$/,/^$/d' Cargo.toml
sed -i 's/^fn \(mat_vec_.*_setup\|mat_vec_faer\)</#[cfg(any())]\n&/' benches/evaluation.rs
