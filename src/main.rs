/// glibc's allocator fragments under repeated floods, so that memory creeps up with no leak.
#[cfg(feature = "jemalloc")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() {
    service_ca::run()
}
