//! `fleet outliers` and `fleet compare`, on an imported table.

use crate::sandbox::Sandbox;

/// Three units on two drivers. `GPU-2` is a fifth slower than the others, and driver 2 a tenth slower than driver 1.
fn fleet(units: u32) -> Sandbox {
    let mut table = "device,unit,node,stack,sm_clock_mhz,elements,dtype,time_us\n".to_owned();
    for (driver, unit) in [1, 2].into_iter().flat_map(|driver| (0..units).map(move |unit| (driver, unit))) {
        let (clock, slowness) = if unit == 2 { (1100, 1.2) } else { (1400, 1.0) };
        for size in 1..=12 {
            let time = f64::from(size) * slowness * if driver == 2 { 1.1 } else { 1.0 };
            table += &format!("card,GPU-{unit},node-{unit},driver={driver} nvrtc=12,{clock},{size}000,f32,{time}\n");
        }
    }
    let sandbox = Sandbox::new();
    sandbox.write("times.csv", table);
    sandbox.ok("import times.csv --op add --corpus corpus");
    sandbox
}

#[test]
fn outliers_names_the_slow_unit_with_its_evidence() {
    let sandbox = fleet(3);
    let text = sandbox.ok("fleet outliers --corpus corpus");
    assert!(text.contains("GPU-2  node-2  card    +20.0%") && !text.contains("GPU-1"), "{text}");
    assert!(text.contains("sm_clock_mhz: 1100, against 1400"), "{text}");
    assert_eq!(sandbox.json_rows("fleet outliers --corpus corpus --all").len(), 3);
    let status = |options| sandbox.run(&format!("fleet outliers --corpus corpus --check {options}")).status;
    assert_eq!([status(""), status("--threshold 25%")], [3, 0]);
    fleet(1).refuses("fleet outliers --corpus corpus", &["no unit can be judged", "repeats"]);
}

#[test]
fn compare_says_what_a_driver_changed() {
    let sandbox = fleet(3);
    let text = sandbox.ok("fleet compare --corpus corpus driver=1 driver=2");
    assert!(text.contains("+10.0% (+10.0 to +10.0)"), "{text}");
    let status =
        |stacks| sandbox.run(&format!("fleet compare --corpus corpus --max-slowdown 5 --json {stacks}")).status;
    assert_eq!([status("driver=1 driver=2"), status("driver=2 driver=1")], [3, 0]);
    sandbox.refuses("fleet compare --corpus corpus driver=1 driver=3", &["`driver=3`", "`driver=2 nvrtc=12`"]);
}
