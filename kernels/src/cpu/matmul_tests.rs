use super::{Blocked, Dot, ENTRIES, Operands, Product, Simd, Skinny, Vector, alone, reference};

/// As m, n, k and batch: around every vector width, tile height and depth of the kernels.
fn shapes() -> impl Iterator<Item = [usize; 4]> {
    let mut random = fastrand::Rng::with_seed(1);
    let ragged =
        (0..60).map(move |_| [random.usize(1..20), random.usize(1..140), random.usize(1..150), random.usize(1..4)]);
    [[1, 1, 1, 1], [12, 128, 256, 1], [70, 3, 300, 1]].into_iter().chain(ragged)
}

/// Small whole numbers, whose products and sums are exact in any order.
fn inputs([m, n, k, batch]: [usize; 4]) -> [Vec<f32>; 2] {
    let mut random = fastrand::Rng::with_seed(2);
    [batch * m * k, batch * k * n].map(|length| (0..length).map(|_| f32::from(random.i8(-4..=4))).collect())
}

fn product([a, b]: &[Vec<f32>; 2], [m, n, k, batch]: [usize; 4]) -> Vec<f32> {
    let element = |at: usize| (0..k).map(|step| a[at / n * k + step] * b[(at / (m * n) * k + step) * n + at % n]).sum();
    (0..batch * m * n).map(element).collect()
}

fn assert_exact(name: &str, kernel: impl Fn(Operands<'_>, &mut [f32])) {
    for sizes in shapes() {
        let inputs = inputs(sizes);
        let expected = product(&inputs, sizes);
        let mut padded = vec![f32::NAN; expected.len() + 16];
        let (found, beyond) = padded.split_at_mut(expected.len());
        kernel(Operands { inputs: &[&inputs[0], &inputs[1]], sizes: &sizes }, found);
        assert!(found == expected, "{name} is wrong on {sizes:?}");
        assert!(beyond.iter().all(|value| value.is_nan()), "{name} writes out of bounds on {sizes:?}");
    }
}

#[test]
fn every_kernel_is_exact_on_ragged_batches() {
    ENTRIES.kernels.iter().for_each(|(name, kernel)| assert_exact(name, kernel));
}

#[test]
fn so_is_every_instruction_set_that_this_cpu_has() {
    let kernels: [fn(Simd, Product<'_>); 4] = [
        |simd, product| simd.run(Vector(product)),
        |simd, product| simd.run(Dot(product)),
        |simd, product| simd.run(Skinny(product)),
        |simd, product| simd.run(Blocked(product)),
    ];
    for simd in Simd::supported() {
        for kernel in kernels {
            assert_exact(simd.name(), |operands, c| alone(operands, c, |product| kernel(simd, product)));
        }
    }
}

#[test]
fn any_number_of_threads_covers_the_output() {
    for parts in [3, 7, 64] {
        assert_exact("split", |operands, c| alone(operands, c, |whole| whole.split(parts).for_each(super::naive)));
    }
}

#[test]
fn the_reference_notices_any_one_wrong_element() {
    let sizes = [5, 37, 200, 2];
    let inputs = inputs(sizes).map(|values| values.iter().map(|value| value / 4.0).collect::<Vec<_>>());
    let judge = reference::projection(Operands { inputs: &[&inputs[0], &inputs[1]], sizes: &sizes }, 200.0);
    let right = product(&inputs, sizes);
    assert_eq!(judge(&right), Ok(()));
    for (at, error) in (0..right.len()).flat_map(|at| [(at, 0.01), (at, f32::NAN)]) {
        let mut wrong = right.clone();
        wrong[at] += error;
        assert!(judge(&wrong).unwrap_err().starts_with(&format!("row {} ", at / 37)));
    }
}
