use super::{isa, name};
use clif_opt::text::SourceFile;
use clif_opt::{CallEffects, Inference, Options, ParamPromise, Promises, Reach, Regions};

const DECLARING: &str = r#"; promise: traps-are-fatal global-regions volatile(9)

function %first(i64, i64) {
    ; promise: no-alias(v7) dereferenceable(v7, 64)
    region0 = 4 "samples"
    ; promise: unshared(region0, 5)
    fn0 = %sin(f64) -> f64 ; effects: pure
    fn1 = %log(i64) ; effects: reads(arguments) writes(region0, 7) no-capture

block0(v0: i64, v7: i64):
    return
}

function %second() {
    ; effects: read-only may-trap
block0:
    return
}
"#;

fn check_declarations(file: &SourceFile) {
    let declared = file.declarations(&Promises::default()).unwrap();
    assert_eq!(declared.inference, Inference::WithRegions);

    let mut promises = Promises::default();
    promises.traps_are_fatal = true;
    promises.volatile = Regions::Only(vec![9]);
    assert_eq!(declared.promises[1], promises);
    promises.unshared = Regions::Only(vec![4, 5]);
    let second_param = ParamPromise {
        no_alias: true,
        dereferenceable: 64,
    };
    promises.params = vec![ParamPromise::default(), second_param];
    assert_eq!(declared.promises[0], promises);

    let mut log = CallEffects::UNKNOWN;
    (log.reads, log.writes, log.captures) = (Reach::Arguments, Reach::Regions(vec![4, 7]), false);
    let mut second = CallEffects::READ_ONLY;
    second.may_trap = true;
    assert_eq!(declared.effects[&name("sin")], CallEffects::PURE);
    assert_eq!(declared.effects[&name("log")], log);
    assert_eq!(declared.effects[&name("second")], second);
}

#[test]
fn declarations_are_read_and_survive_optimising() {
    let mut file = SourceFile::parse("in.clif", DECLARING).unwrap();
    check_declarations(&file);
    file.optimize(&*isa(), &Options::default()).unwrap();
    let effects = file.effects(&*isa(), &Options::default()).unwrap();
    assert!(effects[&name("first")].inferred && !effects[&name("second")].inferred);
    check_declarations(&SourceFile::parse("out.clif", &file.to_string()).unwrap());
}

#[test]
fn mistakes_name_their_line() {
    const LINES: [&str; 8] = [
        "",
        "function %f(i64) {",
        "ss0 = explicit_slot 8",
        "fn0 = %g() ; effects: pure",
        "fn1 = %g()",
        "fn2 = %Memset(i64, i32, i64) -> i64",
        "block0(v0: i64): return",
        "}",
    ];
    for (line, comment, expected) in [
        (1, "effects: pure", "`effects:` belongs after"),
        (
            1,
            "promise: no-alias(v0)",
            "a promise about a parameter belongs inside",
        ),
        (1, "promise: unshared(region0)", "`region0` is neither"),
        (
            2,
            "promise: global-regions",
            "`global-regions` belongs ahead",
        ),
        (2, "promise: fast", "unknown promise `fast`"),
        (2, "promise:", "nothing follows"),
        (2, "promise: no-alias(v1)", "`v1` is not a parameter"),
        (2, "promise: dereferenceable(v0, -1)", "`-1` is not a size"),
        (2, "promise: volatile(1", "a `)` is missing"),
        (2, "effects: reads", "unknown effect `reads`"),
        (2, "effects: may-trap pure", "`pure` must come first"),
        (3, "effects: pure", "`effects:` belongs after"),
        (5, "effects: read-only", "other effects have been declared"),
        (6, "effects: pure", "the effects of a libcall"),
        (7, "promise: traps-are-fatal", "`promise:` belongs inside"),
        (8, "effects: pure", "`effects:` belongs inside"),
    ] {
        let mut lines = LINES.map(String::from);
        lines[line - 1] += &format!(" ; {comment}");
        let mut file = SourceFile::parse("bad.clif", &lines.join("\n")).unwrap();
        let error = file.optimize(&*isa(), &Options::default()).unwrap_err();
        let expected = format!("bad.clif:{line}: {expected}");
        assert!(
            error.to_string().starts_with(&expected),
            "{comment}: {error}"
        );
    }
}
