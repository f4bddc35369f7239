//! A read-only audit: a survey of a broker or a definitions file, and what follows from it.

mod audit;
mod budgets;
mod clients;
pub mod definitions;
mod families;
mod findings;
mod listing;
pub mod live;
mod mask;
mod mirror;
mod routes;
mod survey;
pub mod text;

pub use audit::Audit;
pub use mirror::{ASSUMED, Mirror};
pub use survey::{Survey, Total};
