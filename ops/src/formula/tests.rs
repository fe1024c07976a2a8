use super::Formula;

fn value(text: &str) -> f64 {
    text.parse::<Formula>().unwrap().evaluate(|name| (name == "m").then_some(100.0))
}

fn error(text: &str) -> String {
    text.parse::<Formula>().unwrap_err().to_string()
}

#[test]
fn follows_the_usual_precedence() {
    assert_eq!(value("2 + 3 * 4 - 6 / 2 / 3"), 13.0);
    assert_eq!(value("-(m % 8) * 1e-1 + .5"), 0.5 - 0.4);
    assert_eq!(value("ceil(m / 64) + floor(m / 64) + log2(8)"), 6.0);
    assert_eq!(value("min(m, 7, 9) * max(1, 2)"), 14.0);
}

#[test]
fn an_absent_input_makes_the_result_absent() {
    assert!(value("max(1, sm_count)").is_nan());
    assert!("min(a, b)".parse::<Formula>().unwrap().bind(|name| (name == "a").then_some(0)).evaluate(&[1.0]).is_nan());
}

#[test]
fn errors_name_the_cause_and_the_place() {
    assert_eq!(error("2 ** m"), "expected a number or a name, found `*` at character 4 of `2 ** m`");
    assert!(error("2 * sqrt(m)").starts_with("unknown function `sqrt`"));
    assert!(error("2m").starts_with("`2m` is not a number"));
    assert!(error("(m").starts_with("expected `)`"));
    assert!(error("min(m)").starts_with("expected `,`"));
    assert!(error("m × 2").starts_with("unexpected `×` at character 3"));
    assert!(error(&"m + ".repeat(2000)).contains("at most 4096 bytes"));
}

#[test]
fn the_deepest_formula_fits_the_stack() {
    let nested = |depth: usize| format!("{}1 + 1 * 1{}", "1 + 1 * max(1, ".repeat(depth), ")".repeat(depth));
    assert_eq!(value(&nested(31)), 33.0);
    assert!(error(&nested(32)).starts_with("nested more than 32 deep"));
}
