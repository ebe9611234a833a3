//! The end-to-end tests whose fixtures sleep. They are a program of their own, so that they never
//! share the machine with a cluster that is starting: a flawed fixture has to pass its rehearsal.

mod hooks;
mod lag;
mod reproduce;
mod review;
mod search;
mod sleeps;
