//! A run on several machines. Share 0 leads; they meet through a control queue each, on the broker.

mod all;
mod control;
mod follower;
mod leader;

pub(super) use all::AllShares;
pub use control::Sharing;
pub use follower::follow;
pub use leader::Leader;
