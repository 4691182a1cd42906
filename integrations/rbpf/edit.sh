# Ports rbpf from Cranelift 0.127 to 0.135, and has it optimise each program.

# The port.
sed -i 's/^version = "0\.127"$/version = "0.135"/' Cargo.toml
sed -i -e 's/\bMemFlags\b/MemFlagsData/' \
    -e 's/builder\.finalize()/builder.finalize(self.module.target_config())/' \
    -e 's/\.icmp_imm(/.icmp_imm_s(/' \
    src/cranelift.rs

# The optimiser.
cat >>Cargo.toml <<'TOML'

[dependencies.clif-opt]
path = "../../.."
default-features = false
TOML
cat >>src/lib.rs <<'RUST'

#[path = "../../../rbpf/optimizer.rs"]
mod optimizer;
RUST
sed -i '/self\.module\.define_function(func_id, /i crate::optimizer::run(&mut ctx.func, &*self.isa);' \
    src/cranelift.rs

# Build and test the Cranelift back end by default.
sed -i 's/^default = .*/default = ["std", "cranelift"]/' Cargo.toml
