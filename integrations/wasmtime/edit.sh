# Gives Wasmtime a hook that runs on each function just before Cranelift compiles it. With a
# function pointer in place of a dependency, a change to the optimiser does not rebuild Wasmtime.

cat >>src/lib.rs <<'RUST'

/// Runs on each function just before Cranelift compiles it.
pub static BEFORE_COMPILE: std::sync::OnceLock<fn(&mut ir::Function, &dyn TargetIsa, &str)> =
    std::sync::OnceLock::new();
RUST

sed -i '/^        let compilation_result =$/i\
        if let Some(hook) = crate::BEFORE_COMPILE.get() {\
            hook(&mut context.func, isa, symbol);\
        }' src/compiler.rs
