// OpenSSL probes the processor at every start, and in a virtual machine each cpuid traps. omosctl
// hashes only small texts, for which the generic code will do. So a static link calls this instead.

extern "C" void __wrap_OPENSSL_cpuid_setup() {}
