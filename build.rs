fn main() {
    // include_dir! does not tell Cargo which files it read.
    println!("cargo::rerun-if-changed=patches");
    println!("cargo::rerun-if-changed=launch");
    println!("cargo::rustc-env=HOST_TRIPLE={}", std::env::var("TARGET").expect("Cargo sets TARGET"));
}
