//! A read-only audit: a survey of a broker or a definitions file, and what follows from it.

mod audit;
mod budgets;
pub mod definitions;
mod draft;
mod families;
mod findings;
mod listing;
pub mod live;
mod mask;
mod survey;
pub mod text;

pub use audit::Audit;
pub use draft::Drafts;
pub use survey::Total;
