//! The gRPC and HTTP ports and the life of `serve`, through grpcurl and the generated clients.

mod access;
mod client;
mod issuing;
mod leaves;
mod manual;
mod monitoring;
mod openssl;
mod overload;
mod process;
mod roots;
