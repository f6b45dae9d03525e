//! The store on etcd, in `etcd/`. It has a crate of its own because `etcd-client` needs `protoc` to
//! build.

mod etcd;

pub use etcd::{EtcdOptions, EtcdStore};
