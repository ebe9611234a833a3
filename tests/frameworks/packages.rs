//! The prebuilt packages.
