default.shop: ["prices:50051"]
