//! Chooses the machine to compile for, from a file's header and the command line.

use crate::text::{Header, Target};
use cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Flags};
use target_lexicon::{Architecture, Triple};

/// What the user asked for. It overrides the file.
#[derive(Clone, Debug, Default)]
pub struct TargetChoice {
    /// The machine, if one was named.
    pub triple: Option<Triple>,
    /// Settings, as `name` or `name=value`.
    pub flags: Vec<String>,
}

impl TargetChoice {
    /// The target to optimise and compile for.
    ///
    /// Without a choice, that is the file's line for the host, or else its first line that has a
    /// back end, or else its first line. A file that has none is for the host.
    pub fn for_compiling(&self, header: &Header) -> Target {
        let mut lines = header.targets.iter();
        let target = match &self.triple {
            Some(triple) => match lines.find(|line| same_machine(&line.triple, triple)) {
                Some(line) => Target {
                    triple: triple.clone(),
                    flags: line.flags.clone(),
                },
                None => default_target(header, triple.clone()),
            },
            None => lines
                .min_by_key(|line| (!is_host(&line.triple), !line.is_supported()))
                .cloned()
                .unwrap_or_else(|| default_target(header, Triple::host())),
        };
        self.with_flags(target)
    }

    /// The target to execute on, or why the file does not apply to the chosen machine.
    ///
    /// That is the file's first line for the machine whose features the processor has.
    pub fn for_running(&self, header: &Header) -> Result<Target, String> {
        let machine = self.triple.clone().unwrap_or_else(Triple::host);
        if header.targets.is_empty() {
            return Ok(self.with_flags(any_signature(default_target(header, machine))));
        }
        let mut reason = format!("it is only for {}", architectures(header));
        for line in &header.targets {
            if same_machine(&line.triple, &machine) {
                match line.isa().ok().and_then(|isa| feature_host_lacks(&*isa)) {
                    Some(feature) => reason = format!("this processor lacks `{feature}`"),
                    None => return Ok(self.with_flags(any_signature(line.clone()))),
                }
            }
        }
        Err(reason)
    }

    /// The host with all its features, whatever the file's `target` lines say.
    pub fn for_timing(&self, header: &Header) -> Target {
        self.with_flags(any_signature(default_target(header, Triple::host())))
    }

    fn with_flags(&self, mut target: Target) -> Target {
        target.flags.extend_from_slice(&self.flags);
        target
    }
}

/// Parses a triple such as `aarch64` or `x86_64-pc-windows-msvc` whose back end is in this build.
pub fn parse_triple(name: &str) -> Result<Triple, String> {
    let triple = name.parse::<Triple>().ok();
    let supported = triple.filter(|it| Header::default().target_for(it.clone()).is_supported());
    supported.ok_or_else(|| format!("no back end for target `{name}`; try x86_64 or aarch64"))
}

/// x86-64 with default settings, for tests whose outcome must not depend on the host.
pub fn x86_64() -> OwnedTargetIsa {
    let builder = isa::lookup_by_name("x86_64").expect("the `testing` feature enables it");
    let isa = builder.finish(Flags::new(settings::builder()));
    isa.expect("the default settings are valid")
}

/// Whether code for `triple` runs on this processor.
pub fn is_host(triple: &Triple) -> bool {
    same_machine(triple, &Triple::host())
}

/// The host is `riscv64gc` where files say `riscv64`.
fn same_machine(a: &Triple, b: &Triple) -> bool {
    match (a.architecture, b.architecture) {
        (Architecture::Riscv64(_), Architecture::Riscv64(_)) => true,
        (a, b) => a == b,
    }
}

/// The target for a machine that the header does not list. The host gets its own features.
fn default_target(header: &Header, triple: Triple) -> Target {
    let mut target = header.target_for(triple);
    if is_host(&target.triple) {
        let features = host_features().into_iter().map(String::from);
        target.flags.extend(features);
    }
    target
}

/// Allows `i128` arguments and many results by default. Only CLIF calls the code that is executed,
/// so the ABI is free.
fn any_signature(mut target: Target) -> Target {
    let flags = [
        "enable_llvm_abi_extensions",
        "enable_multi_ret_implicit_sret",
    ];
    target.flags.splice(..0, flags.map(String::from));
    target
}

fn architectures(header: &Header) -> String {
    let lines = header.targets.iter();
    let mut names: Vec<_> = lines.map(|t| t.triple.architecture.to_string()).collect();
    names.sort();
    names.dedup();
    names.join(", ")
}

fn feature_host_lacks(isa: &dyn TargetIsa) -> Option<&'static str> {
    let present = host_features();
    features(isa).find(|feature| is_host(isa.triple()) && !present.contains(feature))
}

fn host_features() -> Vec<&'static str> {
    let builder = cranelift_native::builder().ok();
    let host = builder.and_then(|builder| builder.finish(Flags::new(settings::builder())).ok());
    host.map_or_else(Vec::new, |host| features(&*host).collect())
}

fn features(isa: &dyn TargetIsa) -> impl Iterator<Item = &'static str> + use<> {
    let flags = isa.isa_flags().into_iter();
    let enabled = flags.filter(|flag| flag.as_bool() == Some(true));
    let names = enabled.map(|flag| flag.name);
    names.filter(|name| name.starts_with("has_"))
}
