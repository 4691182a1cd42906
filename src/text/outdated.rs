//! Recognises syntax that Cranelift has dropped, and names what replaces it.
//!
//! Most CLIF in the wild was printed by an older release. The reader only says what it expected.

/// Dropped words, and what to write instead.
const REPLACEMENTS: &[(&[&str], &str)] = &[
    (
        &["dynamic_stack_load", "dynamic_stack_store"],
        "use `dynamic_stack_addr`, and `load notrap` or `store notrap`",
    ),
    (
        &["global_value"],
        "use `symbol_value` for a symbol and `tls_value` for a thread-local one; for any other \
         global value, write out the `load`s and `iadd`s that start from the `vmctx` parameter",
    ),
    (
        &["brz", "brnz"],
        "join it and the `jump` after it into one `brif CONDITION, IF_NONZERO, IF_ZERO`",
    ),
    (&["br_icmp", "brff"], "use `icmp` or `fcmp`, and `brif`"),
    (
        &[
            "ifcmp",
            "ifcmp_imm",
            "ffcmp",
            "trueif",
            "trueff",
            "iflags",
            "fflags",
        ],
        "use `icmp` or `fcmp`, which yield an `i8`",
    ),
    (&["selectif"], "use `icmp` and `select`"),
    (
        &["selectif_spectre_guard"],
        "use `icmp` and `select_spectre_guard`",
    ),
    (&["trapif", "trapff"], "use `icmp` or `fcmp`, and `trapnz`"),
    (&["resumable_trap"], "use `trap`"),
    (&["resumable_trapnz"], "use `trapnz`"),
    (&["fallthrough"], "use `jump`"),
    (&["fallthrough_return"], "use `return`"),
    (
        &["jump_table"],
        "list the blocks in the branch: `br_table v0, DEFAULT, [block1, block2]`",
    ),
    (
        &["heap_addr", "heap_load", "heap_store", "table_addr"],
        "write out the bounds check, and add the index to the base with `iadd`",
    ),
    (
        &["load_complex", "store_complex"],
        "add the addresses with `iadd`, and use `load` or `store`",
    ),
    (&["bconst"], "use `iconst.i8 0` or `iconst.i8 1`"),
    (
        &["bint", "bextend"],
        "a condition is an `i8`, so use `uextend`",
    ),
    (&["breduce"], "use `ireduce`"),
    (
        &["b1", "b8", "b16", "b32", "b64", "b128"],
        "use an integer type; a condition is an `i8`",
    ),
    (
        &["r32", "r64", "null", "is_null", "is_invalid"],
        "a reference is an `i32` or `i64` that the `stack_map` of a call lists",
    ),
    (
        &["raw_bitcast"],
        "use `bitcast`, with `little` or `big` if the lane count changes",
    ),
    (&["vselect"], "use `bitselect`"),
    (&["copy"], "write an alias, such as `v1 -> v0`"),
    (
        &["band_not"],
        "use `bnot` on the second operand, and `band`",
    ),
    (&["bor_not"], "use `bnot` on the second operand, and `bor`"),
    (
        &["bxor_not"],
        "use `bnot` on the second operand, and `bxor`",
    ),
    (
        &["iadd_cout", "iadd_ifcout"],
        "use `uadd_overflow` or `sadd_overflow`",
    ),
    (
        &["isub_bout", "isub_ifbout"],
        "use `usub_overflow` or `ssub_overflow`",
    ),
    (
        &["iadd_carry", "iadd_cin"],
        "use `uadd_overflow_cin` or `sadd_overflow_cin`",
    ),
    (
        &["isub_borrow", "isub_bin"],
        "use `usub_overflow_bin` or `ssub_overflow_bin`",
    ),
    (&["imin"], "use `smin`"),
    (&["imax"], "use `smax`"),
    (
        &["fmin_pseudo", "fmax_pseudo"],
        "use `fcmp lt`, and `select` or `bitselect`",
    ),
    (
        &[
            "unreachable",
            "user0",
            "heap_misaligned",
            "table_oob",
            "icall_null",
            "bad_sig",
            "interrupt",
            "null_reference",
            "null_i31_ref",
            "array_oob",
            "alloc_too_large",
        ],
        "the trap codes are `user1` to `user250`, `heap_oob`, `int_ovf`, `int_divz`, `bad_toint` \
         and `stk_ovf`",
    ),
    (&["spill_slot"], "use `explicit_slot`"),
    (
        &["wasmtime_system_v", "baldrdash_system_v"],
        "use the calling convention `system_v`",
    ),
    (
        &["wasmtime_fastcall"],
        "use the calling convention `windows_fastcall`",
    ),
    (
        &["wasmtime_apple_aarch64"],
        "use the calling convention `apple_aarch64`",
    ),
];

/// Dropped flags of loads and stores.
const ALIAS_FLAGS: &[&str] = &["heap", "table", "vmctx"];

/// Dropped settings that need no replacement.
const SETTINGS: &[&str] = &[
    "avoid_div_traps",
    "emit_all_ones_funcaddrs",
    "enable_atomics",
    "enable_float",
    "enable_jump_tables",
    "enable_pcc",
    "enable_safepoints",
    "enable_simd",
    "has_sse2",
    "probestack_func_adjusts_sp",
    "use_egraphs",
    "use_pinned_reg_as_heap_base",
];

/// If the line `code`, which the reader has refused, is from an older Cranelift, a message that
/// says so.
pub(super) fn diagnose(code: &str) -> Option<String> {
    let code = code.split([';', '"']).next()?;
    let mut words = code.split(|c: char| !c.is_ascii_alphanumeric() && !"_%".contains(c));
    let (word, advice) = words.find_map(|word| Some((word, replacement(word, code)?)))?;
    Some(format!("`{word}` is from an older Cranelift: {advice}"))
}

fn replacement(word: &str, code: &str) -> Option<String> {
    let code = code.trim();
    if code.starts_with("set ") || code.starts_with("target ") {
        return (SETTINGS.contains(&word)).then(|| "remove it, since nothing replaces it".into());
    }
    if let Some((_, advice)) = REPLACEMENTS.iter().find(|(old, _)| old.contains(&word)) {
        return Some((*advice).to_owned());
    }
    let is_declaration = code.starts_with("gv");
    let accesses =
        !is_declaration && !code.contains('(') && (code.contains("load") || code.contains("store"));
    let numbered = |prefix| {
        word.strip_prefix(prefix)
            .is_some_and(|n| n.parse::<u32>().is_ok())
    };
    Some(match word {
        "stack_load" | "stack_store" => expand_slot_access(word, code),
        _ if word.ends_with("_imm") && !is_declaration => expand_immediate(word, code)?,
        _ if accesses && ALIAS_FLAGS.contains(&word) => format!(
            "declare `region0 = 0 \"{word}\"` ahead of the first block, and write `region0` here"
        ),
        "checked" if accesses => "remove it, since nothing replaces it".to_owned(),
        "isa" if code.starts_with(word) => "write `target`".to_owned(),
        "cold" if !code.starts_with("block") => {
            "use another calling convention, and put the call in a `cold` block".to_owned()
        }
        _ if numbered("ebb") => format!("write `block{}`", &word["ebb".len()..]),
        _ if numbered("jt") => return replacement("jump_table", code),
        _ if numbered("heap") || numbered("table") => return replacement("heap_addr", code),
        _ if numbered("mt") => "remove it, and the facts that follow `!`".to_owned(),
        _ if numbered("user") && word["user".len()..].parse().is_ok_and(|n: u32| n > 250) => {
            return replacement("user0", code);
        }
        _ => return None,
    })
}

/// `code` around `opcode`: the results with their `=`, any type suffix, and the operands.
fn take_apart<'a>(opcode: &str, code: &'a str) -> (&'a str, &'a str, Vec<&'a str>) {
    let (results, rest) = code.split_once(opcode).unwrap_or_default();
    let (suffix, operands) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    (
        results,
        suffix,
        operands.split(',').map(str::trim).collect(),
    )
}

fn expand_slot_access(opcode: &str, code: &str) -> String {
    let (results, suffix, operands) = take_apart(opcode, code);
    let (slot, access) = match operands[..] {
        [value, slot] => (slot, format!("store{suffix} notrap {value}, vN")),
        _ => (operands[0], format!("{results}load{suffix} notrap vN")),
    };
    format!("write `vN = stack_addr.i64 {slot}` and `{access}`")
}

fn expand_immediate(opcode: &str, code: &str) -> Option<String> {
    const PLAIN: &[&str] = &[
        "iadd", "irsub", "imul", "udiv", "sdiv", "urem", "srem", "band", "bor", "bxor", "rotl",
        "rotr", "ishl", "ushr", "sshr", "icmp",
    ];
    let plain = opcode
        .strip_suffix("_imm")
        .filter(|it| PLAIN.contains(it))?;
    let (results, suffix, operands) = take_apart(opcode, code);
    let [operand, constant] = operands[..] else {
        return Some(format!("use `iconst` and `{plain}`"));
    };
    let inst = match plain {
        "irsub" => format!("{results}isub{suffix} vN, {operand}"),
        _ => format!("{results}{plain}{suffix} {operand}, vN"),
    };
    let ty = if suffix.is_empty() { ".TYPE" } else { suffix };
    Some(format!("write `vN = iconst{ty} {constant}` and `{inst}`"))
}
