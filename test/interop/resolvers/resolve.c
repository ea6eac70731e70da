// Prints the addresses that the C library finds for a name, in either family.
#include <netdb.h>
#include <stdio.h>

int main(int argc, char **argv) {
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
  if (argc != 2 || getaddrinfo(argv[1], NULL, &hints, &found) != 0) return 1;
  for (char text[64]; found; found = found->ai_next)
    if (getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST) == 0) puts(text);
}
