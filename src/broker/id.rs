//! Names for what a run creates.

/// Lower-case hexadecimal that nobody else will pick.
pub fn random_id() -> String {
    format!("{:012x}", rand::random::<u64>() >> 16)
}
