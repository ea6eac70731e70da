SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.meshloom_records (
    key text NOT NULL COLLATE pg_catalog."C",
    value text,
    revision bigint NOT NULL
);
CREATE TABLE public.meshloom_store (
    id boolean DEFAULT true NOT NULL,
    format integer NOT NULL,
    revision bigint NOT NULL,
    CONSTRAINT meshloom_store_id_check CHECK (id)
);
INSERT INTO public.meshloom_records VALUES ('resources/Mesh/default/default', '{"document":{"type":"Mesh","name":"default","mtls":{"enabledBackend":"ca","backends":[{"name":"ca","type":"builtin","mode":"PERMISSIVE"}]}},"addedLabels":{},"creationTime":"2026-12-26T09:02:06.886Z","modificationTime":"2026-12-26T09:02:06.886Z","guardsTraffic":true}', 1);
INSERT INTO public.meshloom_records VALUES ('resources/MeshTrafficPermission/default/all', '{"document":{"mesh":"default","type":"MeshTrafficPermission","name":"all","spec":{"from":[{"targetRef":{"kind":"Mesh"},"default":{"action":"Allow"}}]}},"addedLabels":{"kuma.io/mesh":"default","kuma.io/env":"universal","kuma.io/origin":"zone","kuma.io/zone":"default"},"creationTime":"2026-12-26T09:02:06.886Z","modificationTime":"2026-12-26T09:02:06.886Z","guardsTraffic":true}', 1);
INSERT INTO public.meshloom_records VALUES ('resources/MeshTimeout/default/slow', '{"document":{"mesh":"default","type":"MeshTimeout","name":"slow","labels":{"team":"books"},"spec":{"to":[{"targetRef":{"kind":"Mesh"},"default":{"connectionTimeout":"7s"}}]}},"addedLabels":{"kuma.io/mesh":"default","kuma.io/env":"universal","kuma.io/origin":"zone","kuma.io/zone":"default"},"creationTime":"2026-12-26T09:02:06.886Z","modificationTime":"2026-12-26T09:02:06.886Z"}', 1);
INSERT INTO public.meshloom_records VALUES ('resources/Dataplane/default/ledger', '{"document":{"mesh":"default","type":"Dataplane","name":"ledger","networking":{"address":"127.0.0.1","inbound":[{"port":18471,"servicePort":18472,"tags":{"kuma.io/service":"ledger","kuma.io/protocol":"http"}}],"outbound":[{"port":18473,"tags":{"kuma.io/service":"ledger"}}]}},"addedLabels":{"kuma.io/mesh":"default","kuma.io/env":"universal","kuma.io/origin":"zone","kuma.io/zone":"default","kuma.io/proxy-type":"sidecar"},"creationTime":"2026-12-26T09:02:06.886Z","modificationTime":"2026-12-26T09:02:06.886Z"}', 1);
INSERT INTO public.meshloom_records VALUES ('resources/Secret/default/motto', '{"document":{"mesh":"default","type":"Secret","name":"motto","data":"xbzDs8WCxIc="},"addedLabels":{"kuma.io/mesh":"default","kuma.io/env":"universal","kuma.io/origin":"zone","kuma.io/zone":"default"},"creationTime":"2026-12-26T09:02:06.886Z","modificationTime":"2026-12-26T09:02:06.886Z"}', 1);
INSERT INTO public.meshloom_records VALUES ('resources/LoadBalancer/default/internal', '{"document":{"mesh":"default","type":"LoadBalancer","name":"internal","spec":{"addresses":["192.0.2.16/28"]}},"addedLabels":{"kuma.io/mesh":"default","kuma.io/env":"universal","kuma.io/origin":"zone","kuma.io/zone":"default"},"creationTime":"2026-12-26T09:02:06.886Z","modificationTime":"2026-12-26T09:02:06.886Z"}', 1);
INSERT INTO public.meshloom_records VALUES ('Authority/default/backend.ca', '{"certificate":"-----BEGIN CERTIFICATE-----\nMIIBjjCCATOgAwIBAgIRAT7lyvjd/sz22c0m3dXu4vwwCgYIKoZIzj0EAwIwJzEl\nMCMGA1UEAwwcTWVzaGxvb20gQ0EgZGY1N2FkMDkxMzdiODcwMTAeFw0yNjEyMjYw\nOTAxMDZaFw0zNjEyMjMwOTAyMDZaMCcxJTAjBgNVBAMMHE1lc2hsb29tIENBIGRm\nNTdhZDA5MTM3Yjg3MDEwWTATBgcqhkjOPQIBBggqhkjOPQMBBwNCAAR1Em1s63sf\nFpOqmW9kL5HcCz+OtXVYAFPZSurd7fco9hKHjIX7aqhzhnW5VM6amtE+hBrhED8x\nIyj4nrIeLE3Yo0AwPjAPBgNVHRMBAf8EBTADAQH/MA4GA1UdDwEB/wQEAwIBBjAb\nBgNVHREEFDAShhBzcGlmZmU6Ly9kZWZhdWx0MAoGCCqGSM49BAMCA0kAMEYCIQCs\nd4uPx3UDrSPNJsFNdSXk9DZarDYMA1HSHpH8mMs2hAIhAMAPwgSPcbmc2yGHN8Nf\nHJt8TpejMH6MapahGLAo9n70\n-----END CERTIFICATE-----\n","key":"-----BEGIN PRIVATE KEY-----\nMIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgXen9SFkNkUXzS1BF\ngS1gznBih5iqVMXpcGe+gP5JkIChRANCAAR1Em1s63sfFpOqmW9kL5HcCz+OtXVY\nAFPZSurd7fco9hKHjIX7aqhzhnW5VM6amtE+hBrhED8xIyj4nrIeLE3Y\n-----END PRIVATE KEY-----\n"}', 3);
INSERT INTO public.meshloom_records VALUES ('resources/Service/default/dns.apps', '{"document":{"apiVersion":"v1","kind":"Service","metadata":{"name":"dns","namespace":"apps","annotations":{}},"spec":{"type":"LoadBalancer","ports":[{"name":"tcp-53","port":53,"protocol":"TCP","targetPort":"tcp-53"},{"name":"udp-53","port":53,"protocol":"UDP","targetPort":"udp-53"}]}},"addedLabels":{},"creationTime":"2026-12-26T09:02:07.403Z","modificationTime":"2026-12-26T09:02:07.403Z"}', 4);
INSERT INTO public.meshloom_records VALUES ('Allocation/default/dns.apps', '{"addresses":["192.0.2.17"],"backend":"L3"}', 5);
INSERT INTO public.meshloom_records VALUES ('resources/Service/default/gone.apps', NULL, 6);
INSERT INTO public.meshloom_records VALUES ('Allocation/default/gone.apps', NULL, 7);
INSERT INTO public.meshloom_records VALUES ('TlsReady/default/ledger', '{"identity":"d19ec8df7dc634af"}', 8);
INSERT INTO public.meshloom_records VALUES ('TokenKey//signing', '{"secret":"GiKK3vq8medmMWV6Yv0DeJvEZ_xTUdWT_T3kIrSTgh0"}', 9);
INSERT INTO public.meshloom_records VALUES ('RevokedHolder/1/proxy:default.ledger', '{}', 10);
INSERT INTO public.meshloom_records VALUES ('RevokedToken//542d6efcc1b098d3ba595883c7d57d2f', '{"expires":1800867735000}', 11);
INSERT INTO public.meshloom_store VALUES (true, 1, 11);
ALTER TABLE ONLY public.meshloom_records
    ADD CONSTRAINT meshloom_records_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.meshloom_store
    ADD CONSTRAINT meshloom_store_pkey PRIMARY KEY (id);
CREATE INDEX meshloom_records_revision_idx ON public.meshloom_records USING btree (revision);
