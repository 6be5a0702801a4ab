//! The `tarn` program.

/// Arrow allocates and frees large buffers all the time, which the system's allocator hands back to
/// the kernel and faults in again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tarn::main()
}
