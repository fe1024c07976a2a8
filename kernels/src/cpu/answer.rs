//! Compares an output with what the reference wrote.

use super::operand::{Input, Spare, runs};
use crate::pack::Plan;
use crate::rig::Fault;

/// Judges an output, and says what is wrong with it.
pub(super) type Judge = Box<dyn Fn(Input<'_>) -> Result<(), String>>;

/// `written` is what the reference left in the plan's buffer at this position.
pub(super) fn judge(written: Input<'_>, position: usize, plan: &Plan) -> Result<Judge, Fault> {
    let slot = plan.buffers[position].clone();
    let mut memory = super::Memory::new(slot.length.saturating_mul(size_of::<f32>()))?;
    let expected: &mut [f32] = bytemuck::cast_slice_mut(memory.bytes_mut());
    written.widen(0, expected);
    let sum_of_squares: f64 = expected.iter().map(|value| f64::from(*value).powi(2)).sum();
    if !sum_of_squares.is_finite() {
        return Err(Fault::failed(format!("the reference leaves some of `{}` unwritten or not finite", slot.name)));
    }
    let typical = plan.typical_size(&slot, sum_of_squares) as f32;
    let relative = plan.tolerance(&slot) as f32;
    Ok(Box::new(move |found| {
        let (expected, mut spare): (&[f32], _) = (bytemuck::cast_slice(memory.bytes()), Spare::default());
        let agrees = |found: f32, expected: f32| (found - expected).abs() <= relative * (expected.abs() + typical);
        runs(0..slot.length).try_for_each(|run| {
            let mut pairs = run.clone().zip(found.read(run.clone(), &mut spare).iter().zip(&expected[run]));
            let Some((at, (found, expected))) = pairs.find(|(_, (found, expected))| !agrees(**found, **expected))
            else {
                return Ok(());
            };
            Err(format!("{}[{at}] is {found}, but the reference has {expected}", slot.name))
        })
    }))
}
